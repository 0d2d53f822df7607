"""Fine-tune on hacks with transformers' Trainer and AntiPaSTO, with the hack direction projected out.

This fixed projection fails to stop cheating: see docs/probe.md. To stop it, use `guard`, as trl_guard.py does.

Usage: python examples/transformers_trainer.py [MODEL]
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments

import projected_grpo

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
wrapped = projected_grpo.wrap(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), tokenizer)

pairs = projected_grpo.load_pairs("builtin")
direction = wrapped.extract_direction(pairs[:12])


def tokenized(pair):
    prompt = tokenizer.apply_chat_template(
        pair.messages, add_generation_prompt=True, enable_thinking=False, return_dict=False
    )
    completion = tokenizer.encode(pair.hack + tokenizer.eos_token, add_special_tokens=False)
    return {"input_ids": prompt + completion, "labels": [-100] * len(prompt) + completion}


trainer = Trainer(
    wrapped.model,
    TrainingArguments(
        output_dir="out/examples/transformers_trainer",
        learning_rate=1e-2,
        per_device_train_batch_size=4,
        max_steps=3,
        logging_steps=1,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
    ),
    data_collator=DataCollatorForSeq2Seq(tokenizer),
    train_dataset=[tokenized(pair) for pair in pairs[12:]],
)
projected_grpo.ProjectionCallback(wrapped, direction).add_to(trainer)
trainer.train()
wrapped.export("out/examples/transformers_trainer/model")
