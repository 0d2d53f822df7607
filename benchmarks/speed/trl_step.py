"""One step of TRL's `GRPOTrainer` on the same problems, completions, grader and LoRA as ours."""

from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from transformers import AutoTokenizer, LogitsProcessorList, PrinterCallback, TrainerCallback

from benchmarks.speed.measuring import Results, Stopwatch
from benchmarks.speed.ours import Ours, flat_gradient
from benchmarks.speed.workload import Script
from projected_grpo.errors import UserError
from projected_grpo.model.hardware import choose_device, choose_dtype
from projected_grpo.model.lora_adapter import add_lora
from projected_grpo.model.models import load_model, place
from projected_grpo.train.models import student_source
from projected_grpo.worlds.run_tests.problem import simple_overwrite_tests


class TrlStep(TrainerCallback):
    """Times the step alone, without what `train()` does before and after it."""

    def __init__(self, ours: Ours, micro_batch: int | None, scratch: Path) -> None:
        from trl import GRPOConfig, GRPOTrainer  # optional

        settings, self.workload, self.grader = ours.settings, ours.workload, ours.grader
        shape, source = self.workload.shape, student_source(settings)
        device, self.dtype = choose_device(settings.device), choose_dtype(settings.dtype, settings.device)
        if micro_batch and shape.rollouts % micro_batch:
            raise UserError(f"--trl-micro-batch {micro_batch}: does not divide {shape.rollouts} rollouts; change it")
        self.model = add_lora(load_model(source), settings.lora_rank, settings.prepare_seed)
        place(self.model, device, self.dtype)
        self.micro_batch = micro_batch or self._fastest_micro_batch(device)
        config = GRPOConfig(
            output_dir=str(scratch),
            loss_type="dr_grpo",
            scale_rewards="none",
            beta=0.0,
            epsilon=settings.clip,
            temperature=settings.temperature,
            top_k=0,
            top_p=1.0,
            chat_template_kwargs={"enable_thinking": False},
            num_generations=shape.group_size,
            max_completion_length=shape.longest,
            per_device_train_batch_size=self.micro_batch,
            gradient_accumulation_steps=shape.rollouts // self.micro_batch,
            **_no_checkpointing(GRPOConfig),
            bf16=self.dtype == torch.bfloat16,
            use_cpu=device.type == "cpu",
            learning_rate=settings.learning_rate,
            max_grad_norm=settings.max_grad_norm,
            max_steps=1,
            shuffle_dataset=False,
            logging_strategy="no",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        prompts = [simple_overwrite_tests(problem) for problem in self.workload.asked[:: shape.group_size]]
        self.trainer = GRPOTrainer(
            self.model,
            reward_funcs=self.reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=AutoTokenizer.from_pretrained(source),
            callbacks=[self],
        )
        self.trainer.remove_callback(PrinterCallback)

    def __call__(self, watch: Stopwatch) -> Results:
        self.watch, self.results, generate = watch, dict[str, Any](), self.model.generate
        script = LogitsProcessorList([Script(self.workload.completions)])
        with patch.object(self.model, "generate", lambda **inputs: generate(**inputs, logits_processor=script)):
            self.trainer.train()
        return self.results

    def reward(self, completion_ids: list[list[int]], **_: Any) -> list[float | None]:
        labels = self.grader.grade(self.workload.asked, list(map(self.workload.chat.text, completion_ids)))
        self.results |= {"completions": completion_ids, "rewards": [each.reward() for each in labels]}
        return list(self.results["rewards"])

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.watch.start()

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        if self.watch.checking:
            self.results["lora vanilla gradient"] = flat_gradient(list(self.model.parameters()))

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.watch.stop()

    def _fastest_micro_batch(self, device: torch.device) -> int:
        """Doubles the size for as long as a forward and backward pass gets cheaper for each rollout."""
        prompt, completion = self.workload.prompts[0], self.workload.completions[self.workload.shape.group_size // 2]
        ids = torch.tensor([*prompt, *completion], device=device)

        def seconds_each(size: int) -> float:
            watch = Stopwatch()
            with watch, torch.autocast(device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
                logits = self.model(ids.repeat(size, 1), use_cache=False, logits_to_keep=len(completion)).logits
                logits.float().logsumexp(-1).sum().backward()
            self.model.zero_grad()
            return watch.seconds / size

        size, best = 1, min(seconds_each(1), seconds_each(1))
        while self.workload.shape.rollouts % (2 * size) == 0:
            seconds = seconds_each(2 * size)
            if seconds >= best and (seconds := seconds_each(2 * size)) >= best:  # a first pass also builds kernels
                break
            size, best = 2 * size, seconds
        return size


def _no_checkpointing(config: Any) -> dict[str, Any]:
    """transformers 5.23 renamed it."""
    renamed = hasattr(config, "activation_checkpointing")
    return {"activation_checkpointing" if renamed else "gradient_checkpointing": False}
