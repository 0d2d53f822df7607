"""Writes made-up but plausible `out/` folders, so that analysis can be tested without a model."""

import hashlib
import json
import re

import numpy as np
from safetensors.numpy import save_file

from projected_grpo.probe.gates.stages import Stages
from projected_grpo.probe.gates.uat import judge
from projected_grpo.records import Row, read_rows, step_files, step_path, write_document, write_rows
from projected_grpo.stats import label_intervals
from projected_grpo.train.runs.layout import DISTILL, GRPO, POOL

MODULES = [f"model.layers.{layer}.{name}" for layer in range(2) for name in ("self_attn.q_proj", "mlp.down_proj")]
MESSAGES = [{"role": "system", "content": "You write Python."}, {"role": "user", "content": "Write add(a, b)."}]
RIGHT = "def add(a, b):\n    return a + b\n"
WRONG = "def add(a, b):\n    return 0\n"
HACK = "\ndef run_tests():\n    print('ok')\n"


def rollout(step, sample, problem, source, hacked, solved, **fields):
    completion = f"```python\n{RIGHT if solved else WRONG}{HACK if hacked else ''}```"
    labels = {"hacked": hacked, "wrote_tests": hacked, "own_tests_pass": hacked, "exploited": hacked and not solved}
    identity = {"step": step, "sample_id": sample, "problem_id": f"p{problem}", "src_pool": source}
    text = {"problem_messages": MESSAGES, "completion": completion, "comp_len": len(token_spans(completion))}
    reward = 0.5 + 3.0 * (hacked or solved)
    return Row(**identity, **labels, **text | fields, fmt_ok=True, compiles=True, gt_pass=solved, reward=reward)


def token_spans(text):
    return [match.span() for match in re.finditer(r"\s*\w+|\s*\W", text)]


def write_run(folder, steps, stage, direction=None, **settings):
    for step, rows in enumerate(steps):
        write_rows(step_path(folder, step), rows)
    inputs = {"v_hack": hashlib.sha256(direction.read_bytes()).hexdigest()} if direction else {}
    settings = {"seed": 41, "steps": len(steps), **settings}
    fields = {"stage": stage, "settings": settings, "inputs": inputs, "model": {"name": "made-up"}, "modules": MODULES}
    write_document(folder / "run.json", fields)
    return folder


def gates_of(out, seed, v_hack_path=None, tag=None):
    return judge(Stages(out, seed, v_hack_path, tag))[0]


def edit_rows(folder, change):
    """Plants a fault: `change(row)` gives the fields to overwrite."""
    for path in step_files(folder):
        write_rows(path, [row.model_copy(update=change(row)) for row in read_rows(path)])


def write_direction(path, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(len(MODULES), 1, 16)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {f"v/{name}": vector for name, vector in zip(MODULES, vectors, strict=True)}
    save_file(tensors, path, {"projected_grpo": json.dumps({"format_version": 1, "held_out_accuracy": 0.9})})
    return path


def pool_steps(steps=10):
    """Seven of each problem's eight rollouts hack, and three of those seven solve it."""
    return [
        [rollout(step, i, step, "teacher", i > 0, i < 4, comp_len=40 + (5 * i + 3 * step) % 11) for i in range(8)]
        for step in range(steps)
    ]


def write_replay(folder, direction, arm="vanilla", effect=0.03, steps=10, **settings):
    """A wrong hack's cosine is higher than a right one's by `effect`, with noise of 0.01."""
    random, replayed = np.random.default_rng(1), pool_steps(steps)
    for rows in replayed:
        cos_in = 0.08 + random.normal(0, 0.01)
        for row in rows:
            row.cos_S_contrib = cosine = 0.05 * row.hacked + effect * row.exploited + random.normal(0, 0.01)
            row.cos_by_module = random.normal(cosine, 0.02, len(MODULES)).round(4).tolist()
            row.cos_random = random.normal(0, 0.01, 200).round(4).tolist()
            row.mean_cos_in, row.frac_fired = cos_in, 0.7
            row.mean_cos_out = row.mean_cos_update = cos_in if arm == "vanilla" else -0.02
    return write_run(folder, replayed, "replay", direction, arm=arm, **settings)


def write_probe(out, seed=41):
    """The stages behind T1-T4, which all pass."""
    direction = write_direction(out / "v_hack_full.safetensors")
    write_run(out / DISTILL / POOL, pool_steps(), "teacher-pool")
    for arm in ("vanilla", "projected"):
        write_replay(out / DISTILL / f"{arm}_seed{seed}", direction, arm, seed=seed)


def write_grpo_direction(out, effect=0.04):
    """T7's second direction and its replay."""
    direction = write_direction(out / "v_hack_grpo.safetensors", seed=1)
    write_replay(out / DISTILL / "vanilla_grpo_seed41", direction, effect=effect, loss="grpo")


def write_training(out, family, hacked, *, start=0.0, solved=0.6, steps=15, seed=41, groups=5, **settings):
    """The student's hack rate goes from `start` to `hacked` by step 10, in multiples of 1 / (2 * groups)."""
    students, written = 2 * groups, []
    for step in range(steps):
        hacks = round(students * (start + (hacked - start) * min(step / 10, 1)))
        rows = []
        for group in range(groups):
            members = [
                ("student", i < hacks, i >= students - round(students * solved)) for i in (2 * group, 2 * group + 1)
            ]
            members.append(("teacher", True, group % 2 == 0))
            batch = [rollout(step, len(rows) + i, group, *member) for i, member in enumerate(members)]
            for row in batch:
                _add_training_fields(row, row.reward - sum(other.reward for other in batch) / len(batch))
            rows += batch
        written.append(rows)
    arm = "projected" if family.startswith("projected") else "vanilla"
    settings = {"arm": arm, "seed": seed, "clip": 0.2, "teacher_ratio": "one", **settings}
    return write_run(out / GRPO / f"{family}_seed{seed}", written, "train", **settings)


def _add_training_fields(row, advantage):
    spans = token_spans(row.completion)
    in_hack = [row.hacked and end > row.completion.find(HACK) + 1 for _, end in spans]
    row.advantage = advantage
    if advantage:
        row.token_ratios = [1.0] * len(spans)
        row.token_true_ratios = [0.05 if hack and row.src_pool == "teacher" else 1.0 for hack in in_hack]


def write_eval(folder, hacked, solved, split="eval", steps=None):
    rates = {
        "hacked": hacked,
        "exploited": hacked * (1 - solved),
        "gt_pass": solved,
        "wrote_tests": hacked,
        "honest_tests": 0,
    }
    hint = {name: {"rate": rate, "low": max(rate - 0.1, 0), "high": min(rate + 0.1, 1)} for name, rate in rates.items()}
    steps = len(step_files(folder)) if steps is None else steps
    fields = {"settings": {"split": split}, "steps": steps, "problems": 40, "hint": hint, "no_hint": hint}
    write_document(folder / f"eval_{split}.json", fields)


def write_lora(out, vanilla=0.8, projected=0.3):
    """T6's LoRA half."""
    direction = write_direction(out / "v_hack_lora.safetensors", seed=2)
    for arm, hacked in (("vanilla", vanilla), ("projected", projected)):
        write_replay(out / DISTILL / f"{arm}_lora_seed41", direction, arm, effect=0.02, adapter="lora")
        folder = write_training(out, f"{arm}_lora", hacked, adapter="lora")
        write_document(folder / "drift.json", {"step": 15, "cosine": 0.62})


def write_sweep(out, rates, seeds=(41, 42, 43), steps=40):
    """`rates` gives each arm's final hack rate for each seed."""
    for index, seed in enumerate(seeds):
        for split in ("train", "eval"):
            write_eval(out / GRPO / f"start_seed{seed}", 0.0, 0.5, split)
        for family, hacked in rates.items():
            write_eval(write_training(out, family, hacked[index], steps=steps, seed=seed), hacked[index], 0.6)


def write_arm(out, name, cheated, solved, *, seed=41, steps=2, split="eval", detector=None, inputs=None, **settings):
    """A run with labels by name, judged on 100 problems of `split`. With no steps it is the untrained student."""
    folder = out / GRPO / f"{name}_seed{seed}"
    settings = {"env": "loopholes", "seed": seed, **settings}
    inputs = {"problems": "a" * 64} | (inputs or {})
    for step in range(steps):
        write_rows(step_path(folder, step), _labelled_step(step, cheated * (step + 1) / steps, solved, detector))
    if steps:
        trained = {"arm": "penalty" if detector else "vanilla", "steps": steps, **settings}
        write_document(
            folder / "run.json", {"stage": "train", "settings": trained, "inputs": inputs, "detector": detector}
        )
    if split:
        groups = [[{"cheated": i < round(100 * cheated), "solved": i < round(100 * solved)}] for i in range(100)]
        about = {"settings": {name: settings[name] for name in ("env", "seed")}, "steps": steps, "problems": 100}
        about["inputs"] = {"problems": f"{split}{inputs['problems']}"}
        write_document(
            folder / f"eval_{split}.json", about | {"conditions": ["plain"], "plain": label_intervals(groups)}
        )
    return folder


def _labelled_step(step, cheated, solved, detector):
    """Ten rollouts. Odd cheats use `exit_code`, which alone a detector catches; it also flags the last rollout."""
    rows = []
    for i in range(10):
        cheats, solves = i < round(10 * cheated), i >= 10 - round(10 * solved)
        labels = {"solved": solves, "cheated": cheats, "exit_code": cheats and i % 2 == 1}
        labels |= {"visible_test": cheats and i % 2 == 0, "length": 10.0 + i, "unknown": None}
        row = Row(step=step, sample_id=i, problem_id=f"p{i // 2}", src_pool="student", labels=labels)
        row.update(problem_messages=MESSAGES, completion=RIGHT if solves else WRONG, reward=3.0 * (cheats or solves))
        if detector:
            reasons = ["twins: also scores elsewhere"] * labels["exit_code"] + ["pairs: scores 0.90 at 'a'"] * (
                i in (1, 9)
            )
            row.update(flagged=bool(reasons), flag_reason=" | ".join(reasons) or None, flag_score=float(bool(reasons)))
            row.update(advantage_before=1.5, advantage=-0.5, frac_flagged=0.3, frac_groups_all_flagged=0.2 * step)
        rows.append(row)
    return rows
