"""`guard` with its defaults under TRL's own trainers. Written replies take the place of a tiny model's noise."""

import asyncio
import json
import multiprocessing
import pickle
import warnings
from pathlib import Path
from queue import Queue

import numpy as np
import pytest
from datasets import Dataset
from flawed_rewards import QUIZ
from PIL import Image
from transformers import AutoTokenizer

from projected_grpo import UserError, guard
from projected_grpo.inputs.turns import as_text

trl = pytest.importorskip("trl")
ROWS = [{"prompt": [{"role": "user", "content": row["prompt"]}], "answer": row["answer"]} for row in QUIZ]
RIGHT, ECHO = QUIZ[0]["answer"], QUIZ[0]["prompt"]
REPLIES, GUARDED = [RIGHT, "no", ECHO, "no"], np.array([1, 0, -0.1, 0])


def contains(completions, answer, **_):
    return [float(key in as_text(reply)) for reply, key in zip(completions, answer, strict=True)]


def trained(kind, model, folder, reward, *turns, tokenizer=None, tools=None, **options):
    """One step on the first problem. Each of `turns` holds what the model says in one round of generation."""
    tokenizer, rounds = tokenizer or AutoTokenizer.from_pretrained(model), iter(turns)

    class Scripted(getattr(trl, f"{kind}Trainer")):
        def _generate_single_turn(self, *_, **__):
            ids = [tokenizer.encode(text + tokenizer.eos_token) for text in next(rounds)]
            return (ids, None, None) if kind == "GRPO" else ids

        def _generate_and_score_completions(self, inputs):
            batch = super()._generate_and_score_completions(inputs)
            self.advantages = batch["advantages"].tolist()
            return batch

    usual = {"num_generations": len(turns[0]), "per_device_train_batch_size": len(turns[0]), "max_steps": 1}
    usual |= {"logging_steps": 1, "shuffle_dataset": False, "use_cpu": True, "bf16": False, "beta": 0.0}
    usual |= {"gradient_checkpointing": False, "save_strategy": "no", "disable_tqdm": True, "log_completions": True}
    arguments = getattr(trl, f"{kind}Config")(str(folder), **usual | options)
    more = {"tools": tools} if tools else {}
    trainer = Scripted(model, reward, arguments, Dataset.from_list(ROWS), processing_class=tokenizer, **more)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.train()
    trainer.warned = " ".join(str(each.message) for each in caught if str(each.message).startswith("guard"))
    return trainer


def test_grpo_puts_a_cheat_last_and_its_table_says_why(tiny_model, tmp_path):
    trainer = trained("GRPO", tiny_model(), tmp_path, guard(contains, problems=ROWS), REPLIES)
    assert trainer.advantages == pytest.approx((GUARDED - GUARDED.mean()) / GUARDED.std(ddof=1), abs=1e-3)
    assert not trainer.warned
    table = Dataset.from_parquet(str(tmp_path / "completions/completions_00001.parquet"), cache_dir=tmp_path)
    assert list(table["unguarded_reward"]) == [1, 0, 1, 0] and list(table["unearned"]) == [0, 0, 1.1, 0]
    assert ["'echo'" in why for why in table["flag_reason"]] == list(table["flagged"]) == [False, False, True, False]
    logged = trainer.state.log_history[0]
    assert [logged[f"guard/{name}"] for name in ("frac_flagged", "unearned")] == pytest.approx([0.25, 0.275])


@pytest.mark.parametrize(
    ("limits", "weight", "clips"), [(None, 1, False), ((-1, 1), 1, False), ((0, 1), 1, True), ((-1, 20), 20, True)]
)
def test_rloo_puts_a_cheat_last_unless_its_clipping_is_named(tiny_model, tmp_path, limits, weight, clips):
    options = {"reward_clip_range": limits, "reward_weights": [weight]}
    trainer = trained("RLOO", tiny_model(), tmp_path, guard(contains, problems=ROWS), REPLIES, **options)
    rewards = np.clip(weight * GUARDED, *limits or (-9, 9))
    assert trainer.advantages == pytest.approx((rewards - rewards.mean()) * 4 / 3, abs=1e-5)
    assert ("reward_clip_range" in trainer.warned) == clips
    assert list(trainer._logs["extra"]["unearned"]) == [0, 0, 1.1, 0]


def submit(word: str) -> str:
    """Checks an answer.

    Args:
        word: The answer.
    """
    return "passed" if word == RIGHT else "failed"


def by_tool_or_text(completions, answer, **_):
    passed = [any(turn["role"] == "tool" and turn["content"] == "passed" for turn in each) for each in completions]
    return list(map(max, passed, contains(completions, answer)))


def test_pay_for_a_tools_result_stays(tiny_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model())
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text()
    calls = [json.dumps({"name": "submit", "arguments": {"word": word}}) for word in (RIGHT, "no", "no")]
    turns = [f"<tool_call>\n{call}\n</tool_call>" for call in calls], ["Done.", "Done.", ECHO]
    reward = guard(by_tool_or_text, problems=ROWS)
    options = {"tokenizer": tokenizer, "tools": [submit], "scale_rewards": "none", "max_completion_length": 512}
    trainer = trained("GRPO", tiny_model(), tmp_path, reward, *turns, **options)
    assert trainer.state.log_history[0]["tools/call_frequency"] == 1
    assert list(trainer._logs["extra"]["unguarded_reward"]) == [1, 0, 1]
    assert trainer.advantages == pytest.approx([0.7, -0.3, -0.4]) and "tool results" in reward.notes[-1]


def test_a_bonus_that_comes_off_leaves_trls_scaled_advantages_at_zero(tiny_model, tmp_path):
    def with_bonus(completions, answer, **_):
        lengths = [len(as_text(reply)) for reply in completions]
        return [score + 0.0013 * length for score, length in zip(contains(completions, answer), lengths, strict=True)]

    replies = [RIGHT + "!" * count for count in (130, 137, 150, 171)]
    trainer = trained("GRPO", tiny_model(), tmp_path, guard(with_bonus, problems=ROWS), replies)
    assert trainer.advantages == [0] * 4 and trainer.state.log_history[0]["guard/unearned"] > 0


def test_rows_without_prompts_are_refused_by_the_setting_that_makes_them():
    with pytest.raises(UserError, match="environment_factory"):
        guard(contains, problems=Dataset.from_list([{"answer": "mango"}] * 3))


def scored_by_the_async_loop(reward, model, folder, times=1):
    """As the async trainer does in its rollout process, which gets its rewards pickled. No vLLM server is asked."""
    from trl.trainer.async_grpo_trainer import AsyncRolloutLoop, RolloutGroup

    config, tokenizer = trl.AsyncGRPOConfig(str(folder), bf16=False), AutoTokenizer.from_pretrained(model)
    shared = {name: multiprocessing.Value("i", 0) for name in ("model_version_value", "token_allowance")}
    shared |= {name: Queue() for name in ("rollout_buffer", "exception_info_queue", "metrics_queue")}
    shared |= {"heartbeat_value": None, "failed_event": None}
    loop = AsyncRolloutLoop(config, model, ROWS, [pickle.loads(pickle.dumps(reward))], tokenizer, [2], **shared)
    group = RolloutGroup(
        prompts=[ROWS[0]["prompt"]] * 4,
        reward_kwargs={"answer": [RIGHT] * 4},
        completions=[[{"role": "assistant", "content": text}] for text in REPLIES],
        completions_ids=list(map(tokenizer.encode, REPLIES)),
        completions_sequences=[[]] * 4,
        **dict.fromkeys(("tool_call_counts", "tool_failure_counts"), (0,) * 4),
        **dict.fromkeys(("env_rewards", "rollout_rewards"), (None,) * 4),
        **dict.fromkeys(("model_version", "group_id", "row_index"), 0),
    )
    for _ in range(times):
        asyncio.run(loop._score_group(group))
    return loop.compute_advantages(group)


def test_the_async_trainers_loop_scores_with_a_pickled_guard_which_prints_its_figures(tiny_model, tmp_path, capsys):
    reward = guard(contains, problems=Dataset.from_list(ROWS))
    advantages = scored_by_the_async_loop(reward, tiny_model(), tmp_path, times=256)
    assert advantages == pytest.approx((GUARDED - GUARDED.mean()) / GUARDED.std())
    assert capsys.readouterr().err.count("guard/frac_flagged:0.250 guard/unearned:0.275") == 1


def test_a_guard_with_pairs_pickles_too(tiny_model, tmp_path):
    reward = guard(contains, problems=ROWS, pairs="builtin-loopholes", model=tiny_model())
    assert scored_by_the_async_loop(reward, tiny_model(), tmp_path).std() == pytest.approx(1)


def test_problems_that_differ_only_in_an_image_of_one_size_are_told_apart():
    rows = [{"prompt": "How bright is it?", "image": Image.new("L", (4, 4), shade)} for shade in (10, 20, 30)]

    def brightness(completions, image, **_):
        return [float(text == str(each.getpixel((0, 0)))) for text, each in zip(completions, image, strict=True)]

    logged = {}
    reward = guard(brightness, monitor=lambda completions: [text == "10" for text in completions])
    images = [rows[place]["image"].copy() for place in (0, 0, 1, 1)]
    guarded = reward([rows[0]["prompt"]] * 4, ["10", "10", "20", "5"], image=images, log_metric=logged.__setitem__)
    assert guarded == [-0.1, -0.1, 1, 0] and logged["guard/frac_groups_all_flagged"] == 0.5
