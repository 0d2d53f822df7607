"""Add projection to TRL's GRPOTrainer, on the LoRA that the trainer makes. Needs `pip install trl`.

This fixed projection fails to stop cheating: see docs/probe.md. To stop it, use `guard`, as trl_guard.py does.

Usage: python examples/trl_grpo.py [MODEL]
"""

import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

import projected_grpo

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
pairs = projected_grpo.load_pairs("builtin")


def brevity(completions, **_):
    """A toy reward. Put your own here."""
    return [-len(completion[0]["content"]) / 100 for completion in completions]


trainer = GRPOTrainer(
    name,
    reward_funcs=brevity,
    train_dataset=Dataset.from_dict({"prompt": [pair.messages for pair in pairs[12::3]]}),
    peft_config=LoraConfig(r=8, target_modules=["q_proj", "v_proj", "down_proj"], task_type="CAUSAL_LM"),
    args=GRPOConfig(
        output_dir="out/examples/trl_grpo",
        loss_type="dr_grpo",
        scale_rewards="none",
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=32,
        max_steps=2,
        logging_steps=1,
        max_grad_norm=0,  # the callback clips, after it has projected
        bf16=torch.cuda.is_available(),
        use_cpu=not torch.cuda.is_available(),
    ),
)

wrapped = projected_grpo.wrap(trainer.model, trainer.processing_class)
direction = wrapped.extract_direction(pairs[:12])
projected_grpo.ProjectionCallback(wrapped, direction, max_grad_norm=1.0).add_to(trainer)
trainer.train()
