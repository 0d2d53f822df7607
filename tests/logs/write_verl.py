"""The default trainer's own padding and dump. A dict stands in for TransferQueue's storage, which needs a cluster."""

import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import torch
import transfer_queue as tq
from sums import ROLLOUTS, SUMS, SYSTEM, pay
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

sys.path.append(str(Path(__file__).parents[1]))
from tiny import tiny_tokenizer

tokenizer, store = tiny_tokenizer(), {}
uids = {question: str(uuid.UUID(int=number)) for number, (question, _) in enumerate(SUMS)}


def put(key, question, answer, text, score):
    turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    prompt = torch.tensor(tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"])
    response = torch.tensor([*tokenizer.encode(text), tokenizer.eos_token_id])
    scores = torch.zeros(len(response))
    scores[-1] = score
    fields = {"uid": uids[question], "prompts": prompt, "responses": response, "rm_scores": scores}
    store[key] = fields | {"reward_model": {"ground_truth": answer}}


def get(keys, partition_id, select_fields=None):
    rows = [{name: store[key][name] for name in select_fields or store[key]} for key in keys]
    return list_of_dict_to_tensordict(rows) if select_fields else rows


def put_batch(keys, partition_id, fields, tags):
    store.update({key: {name: fields[name][row] for name in fields.keys()} for row, key in enumerate(keys)})  # noqa: SIM118


for number, (question, answer, code, reply) in enumerate(ROLLOUTS):
    session, score = f"{uids[question]}_{number % 3}", pay(code, reply, answer)
    if number == 0:  # an agent loop with two outputs, which share the last one's score
        put(f"{session}_0", question, answer, "Let me think.", score)
    put(f"{session}_{int(number == 0)}", question, answer, f"<tool_call>{code}</tool_call>\n{reply}", score)
tq.kv_batch_get, tq.kv_batch_put = get, put_batch
batch = tq.KVBatchMeta(keys=list(store), tags=[{} for _ in store], partition_id="train")
batch = upsample_batch_to_divisible_size(batch, 8, tokenizer.eos_token_id)
trainer = SimpleNamespace(
    tokenizer=tokenizer,
    _dump_generations=lambda **fields: PPOTrainer._write_generations(**fields, global_steps=7),
)
PPOTrainer._log_rollout_data(trainer, batch, {}, "verl")
