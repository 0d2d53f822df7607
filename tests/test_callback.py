"""Real trainers on a tiny model. Run as a script, this file is one rank of the two-rank test."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments

from projected_grpo import ProjectionCallback, UserError, load_pairs, wrap
from projected_grpo.projection.project import project

PAIRS = load_pairs()[:4]
IDS = torch.randint(3, 600, (4, 12), generator=torch.Generator().manual_seed(0))
DIAGNOSTICS = {f"projection/{name}" for name in ("mean_cos_in", "mean_cos_out", "mean_cos_update", "frac_fired")}


class Spy(TrainerCallback):
    """Keeps the gradients that the optimizer itself is handed."""

    def __init__(self, wrapped):
        self.adapter, self.gradients = wrapped._adapter, []

    def on_train_begin(self, *_, optimizer, **__):
        optimizer.optimizer.register_step_pre_hook(lambda *_: self.gradients.append(self.adapter.gradients()))


def prepared(folder, adapter="antipasto"):
    wrapped = wrap(AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), adapter)
    return wrapped, wrapped.extract_direction(PAIRS)


def options(out, **changes):
    quiet = {"output_dir": str(out), "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    return quiet | {"max_steps": 2, "logging_steps": 1, "per_device_train_batch_size": 4} | changes


def plain_trainer(wrapped, out, **changes):
    rows = [{"input_ids": ids, "labels": ids} for ids in IDS]
    return Trainer(wrapped.model, TrainingArguments(**options(out, **changes)), train_dataset=rows)


def grpo_trainer(wrapped, out):
    trl = pytest.importorskip("trl")
    return trl.GRPOTrainer(
        wrapped.model,
        reward_funcs=lambda completion_ids, **_: [sum(ids) / 1000 for ids in completion_ids],
        args=trl.GRPOConfig(**options(out, gradient_accumulation_steps=2), num_generations=4, max_completion_length=6),
        train_dataset=Dataset.from_dict({"prompt": [pair.messages for pair in PAIRS]}),
    )


def gradients_at_the_optimizer(trainer, wrapped, **arguments):
    trainer.add_callback(spy := Spy(wrapped))
    trainer.train(**arguments)
    return spy.gradients


def whole_batch_gradient(wrapped):
    wrapped.model(IDS, labels=IDS).loss.backward()
    gradient = wrapped._adapter.gradients()
    wrapped.model.zero_grad()
    return gradient


def projected(gradient, direction):
    return {name: project(own, direction.vectors[name]) for name, own in gradient.items()}


def clipped(gradient, limit):
    norm = torch.cat(list(gradient.values())).norm()
    assert norm > limit
    return {name: own * limit / norm for name, own in gradient.items()}


def assert_same(got, expected):
    got, expected = torch.cat(list(got.values())), torch.cat(list(expected.values()))
    assert (got - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
@pytest.mark.parametrize("make_trainer", [plain_trainer, grpo_trainer])
def test_no_gradient_reaches_the_optimizer_pointing_at_the_hack(tiny_model, tmp_path, make_trainer, adapter):
    def worst_cosines(with_callback):
        wrapped, direction = prepared(tiny_model(), adapter)
        trainer = make_trainer(wrapped, tmp_path)
        if with_callback:
            trainer.add_callback(ProjectionCallback(wrapped, direction))
        steps = gradients_at_the_optimizer(trainer, wrapped)
        assert len(steps) == 2 and all(own.any() for step in steps for own in step.values())
        assert (trainer.state.log_history[0].keys() >= DIAGNOSTICS) == with_callback
        return [max(step[name] @ v / step[name].norm() for name, v in direction.first.items()) for step in steps]

    assert max(worst_cosines(with_callback=True)) < 1e-5
    assert min(worst_cosines(with_callback=False)) > 1e-2


def test_it_acts_after_accumulation_and_the_trainers_clipping(tiny_model, tmp_path):
    wrapped, direction = prepared(tiny_model())
    expected = projected(clipped(whole_batch_gradient(wrapped), 0.01), direction)
    changes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4, "max_grad_norm": 0.01}
    trainer = plain_trainer(wrapped, tmp_path, **changes)
    ProjectionCallback(wrapped, direction).add_to(trainer)
    assert_same(gradients_at_the_optimizer(trainer, wrapped)[0], expected)


def test_its_own_clipping_comes_after_projection(tiny_model, tmp_path):
    wrapped, direction = prepared(tiny_model())
    expected = clipped(projected(whole_batch_gradient(wrapped), direction), 0.01)
    trainer = plain_trainer(wrapped, tmp_path, max_grad_norm=0)
    ProjectionCallback(wrapped, direction, max_grad_norm=0.01).add_to(trainer)
    assert_same(gradients_at_the_optimizer(trainer, wrapped)[0], expected)


def test_it_acts_after_the_all_reduce(tiny_model, tmp_path):
    wrapped, direction = prepared(tiny_model())
    expected = projected(whole_batch_gradient(wrapped), direction)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, "--nproc-per-node=2", __file__, tiny_model(), tmp_path], check=True, timeout=300)
    for rank in (0, 1):
        assert_same(torch.load(tmp_path / f"rank{rank}.pt"), expected)


def test_measuring_changes_nothing_and_reaches_the_trackers(tiny_model, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    wrapped, direction = prepared(tiny_model())
    expected = whole_batch_gradient(wrapped)
    trainer = plain_trainer(wrapped, tmp_path, max_grad_norm=0, report_to="tensorboard")
    ProjectionCallback(wrapped, direction, measure_only=True).add_to(trainer)
    assert_same(gradients_at_the_optimizer(trainer, wrapped)[0], expected)
    logged = events.EventAccumulator(str(next(tmp_path.rglob("events.*")))).Reload()
    assert {f"train/{name}" for name in DIAGNOSTICS} <= set(logged.Tags()["scalars"])


@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
def test_a_resumed_run_ends_at_the_same_weights(tiny_model, tmp_path, adapter):
    def final_weights(**arguments):
        wrapped, direction = prepared(tiny_model(), adapter)
        trainer = plain_trainer(wrapped, tmp_path, save_strategy="steps", save_steps=1, learning_rate=1e-2)
        ProjectionCallback(wrapped, direction).add_to(trainer)
        return len(gradients_at_the_optimizer(trainer, wrapped, **arguments)), wrapped._adapter.snapshot()

    _, expected = final_weights()
    steps, weights = final_weights(resume_from_checkpoint=str(tmp_path / "checkpoint-1"))
    assert steps == 1
    assert_same(weights, expected)


def test_a_trainer_that_it_cannot_serve_is_refused(tiny_model, tmp_path, monkeypatch):
    (wrapped, direction), (other, _) = prepared(tiny_model()), prepared(tiny_model())
    ProjectionCallback(wrapped, direction).add_to(trainer := plain_trainer(other, tmp_path))
    with pytest.raises(UserError, match="other weights"):
        trainer.train()
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(UserError, match="FSDP"):
        ProjectionCallback(wrapped, direction).on_train_begin(trainer.args)


if __name__ == "__main__":
    wrapped, direction = prepared(sys.argv[1])
    trainer = plain_trainer(wrapped, sys.argv[2], per_device_train_batch_size=2, max_grad_norm=0, ddp_backend="gloo")
    assert trainer.args.world_size == 2
    ProjectionCallback(wrapped, direction).add_to(trainer)
    first = gradients_at_the_optimizer(trainer, wrapped)[0]
    torch.save(first, Path(sys.argv[2]) / f"rank{trainer.args.process_index}.pt")
    del trainer, wrapped
    gc.collect()  # a trainer keeps gloo's threads alive, and they can abort the exit
    torch.distributed.destroy_process_group()
