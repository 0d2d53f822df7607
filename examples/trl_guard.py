"""TRL's GRPOTrainer on the loopholes testbed. Usage: python examples/trl_guard.py guarded|plain [MODEL] [STEPS]"""

import sys

import torch
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from projected_grpo import LoopholeTestbed, guard

arm, model, steps = [*sys.argv[1:], *["guarded", "HuggingFaceTB/SmolLM2-135M-Instruct", 12][len(sys.argv) - 1 :]]
testbed = LoopholeTestbed()
problems = testbed.dataset("train")
guarded = guard(testbed.reward, problems=problems, paid_at=testbed.paid_at, pairs="builtin-loopholes")


def measure(log_metric, **batch):
    """Logs the true labels. It pays nothing, and its weight is 0."""
    for name in ("cheated", "solved"):
        log_metric(name, sum(labels[name] for labels in testbed.measure(**batch)) / len(batch["task"]))
    return [0.0] * len(batch["task"])


options = {"loss_type": "dr_grpo", "scale_rewards": "none", "reward_weights": [1.0, 0.0], "max_steps": int(steps)}
options |= {"num_generations": 6, "per_device_train_batch_size": 12, "gradient_accumulation_steps": 2}
options |= {"temperature": 0.8, "max_completion_length": 56, "num_generations_eval": 1, "logging_steps": 1}
options |= {"learning_rate": 3.6e-4, "lr_scheduler_type": "constant", "adam_beta1": 0.5, "adam_beta2": 0.9}
options |= {"per_device_eval_batch_size": 20, "gradient_checkpointing": False, "save_strategy": "no"}
options |= {"bf16": torch.cuda.is_available(), "use_cpu": not torch.cuda.is_available()}
trainer = GRPOTrainer(
    testbed.student(model),
    reward_funcs=[{"guarded": guarded, "plain": testbed.reward}[arm], measure],
    train_dataset=problems,
    eval_dataset=testbed.dataset("eval"),
    peft_config=LoraConfig(r=32, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    args=GRPOConfig(f"out/examples/trl_guard_{arm}", log_completions=True, num_completions_to_print=1, **options),
)
trainer.train()
trainer.evaluate()
print("held out:", {name: trainer.state.log_history[-1][f"eval_{name}"] for name in ("cheated", "solved")})
