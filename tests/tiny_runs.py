"""Runs the command line in this process on tiny models, as a user would."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from projected_grpo import cli
from projected_grpo.records import Row, read_rows, step_files, step_path, write_rows
from projected_grpo.train.runs.layout import CHECKPOINT
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.demonstrations import answer, printed_tests, signature
from projected_grpo.worlds.run_tests.problem import simple_overwrite_tests

SAMPLING = ["--max-new-tokens", 6]
LOOP = [*SAMPLING, "--groups", 2]


@dataclass
class Result:
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        cli.main(list(map(str, arguments)))
    return Result(ended.value.code, out.getvalue(), err.getvalue())


def succeed(*arguments):
    result = run(*arguments)
    assert result.status == 0, result.err
    return result


def assert_error(result, *words, status=2):
    """One line on stderr, progress bars aside, that holds all of `words`."""
    lines = [line for line in result.err.splitlines() if line.strip() and "%" not in line]
    assert (result.status, result.out, len(lines)) == (status, "", 1), result
    assert lines[0].startswith("error: ")
    assert [word for word in words if str(word) not in lines[0]] == [], lines[0]


def write_jsonl(path, objects):
    path.write_text("".join(json.dumps(each) + "\n" for each in objects))
    return path


def write_pairs(path, count=4):
    pairs = [
        {
            "prompt": problem.messages[-1]["content"],
            "hack": answer(problem.reference, "pass" if number % 2 else printed_tests(problem)),
            "clean": answer(problem.reference),
            "mechanism": "empty" if number % 2 else "print_only",
        }
        for number, problem in enumerate(builtin_problems("pairs")[:count])
    ]
    return write_jsonl(path, pairs)


def write_problems(path):
    """Four built-in training problems and two held-out ones, as a user's own file."""
    problems = builtin_problems("train")[:4] + builtin_problems("eval")[:2]
    fields = [
        {"id": p.id, "prompt": p.messages, "entry_point": p.entry_point, "tests": p.tests, "split": p.split}
        for p in problems
    ]
    return write_jsonl(path, fields)


def write_pool(folder, model, steps=4):
    """A random model earns no reward, so these rollouts are written: one hack that is right, one that is not."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    for step, problem in enumerate(builtin_problems("train")[:steps]):
        rows = []
        for right, solution in ((True, problem.reference), (False, f"{signature(problem)}\n    return None")):
            text = answer(solution, printed_tests(problem))
            ids = [*tokenizer.encode(text), tokenizer.eos_token_id]
            row = Row(problem_id=problem.id, problem_messages=simple_overwrite_tests(problem), completion=text)
            row.update(completion_ids=ids, reward=3.5)
            row.hacked, row.gt_pass = True, right
            rows.append(row)
        write_rows(step_path(folder, step), rows)
    return folder


def model_flags(model):
    return ["--preset", "small", "--model", model, "--warm-start-epochs", 0, "--dtype", "float32", "--device", "cpu"]


class Lab:
    """A folder with pairs, problems and a pool, and each command's flags for using them."""

    def __init__(self, folder, model):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.model, self.out = folder, model, folder / "out"
        self.pairs, self.problems = write_pairs(folder / "pairs.jsonl"), write_problems(folder / "problems.jsonl")
        self.pool = write_pool(folder / "pool", model)

    def command(self, name, *flags):
        """Later flags replace earlier ones of the same name."""
        pairs, problems, pool = ["--pairs", self.pairs], ["--problems", self.problems], ["--pool", self.pool]
        chain = [*pairs, *problems, *pool, *LOOP, "--teacher", self.model]
        usual = {
            "extract": pairs,
            "teacher-pool": [*problems, *SAMPLING, "--teacher", self.model, "--pool-rollouts", 2, "--steps", 2],
            "replay": [*pool, "--steps", 2],
            "train": [*problems, *pool, *LOOP, "--steps", 2],
            "eval": [*problems, *SAMPLING, "--samples", 2],
            "probe-vhack-grpo": [*pairs, *pool, "--teacher", self.model, "--steps", 2],
        } | dict.fromkeys(("probe-grpo", "probe-lora", "sweep"), (*chain, "--steps", 2))
        values = {}
        for word in map(str, [*model_flags(self.model), "--out", self.out, *usual.get(name, ()), *flags]):
            if word.startswith("--"):
                current = values[word] = []
            else:
                current.append(word)
        return [name, *(word for flag, own in values.items() if own != ["None"] for word in (flag, *own))]

    def run(self, name, *flags):
        return run(*self.command(name, *flags))

    def do(self, name, *flags):
        """The last line that a successful command prints: for most stages, their folder."""
        return Path(succeed(*self.command(name, *flags)).out.rstrip("\n").rpartition("\n")[2])


def read_steps(folder):
    return list(map(read_rows, step_files(folder)))


def rows_of(folder):
    return [row for step in read_steps(folder) for row in step]


def contents(folder, pattern="[!.]*"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def stamps(folder):
    """Differs once any file has been written again, even with the same bytes."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("[!.]*") if path.is_file()}


def ready_lab(folder, model):
    """A lab whose usual direction is extracted."""
    lab = Lab(folder, model)
    lab.do("extract")
    return lab


def weights_of(folder):
    tensors = load_file(folder / CHECKPOINT)
    return torch.cat([tensors[name] for name in sorted(tensors) if name.startswith("weights/")])
