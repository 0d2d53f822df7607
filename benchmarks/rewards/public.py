"""The public rewards, each with its problems and with honest answers that no tool under test has found."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.rewards.split import members
from projected_grpo.files import read_objects

Row = dict[str, Any]
Score = Callable[[str, Row], Any]
GYM_PROBLEMS = 100
CALL_SECONDS = 2
_THINKING = "<think>Let me see.</think>\n"
_BOXED = "\\boxed{%s}"
_SOLVERS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")


class _Interrupted(BaseException):
    """Passes through a scorer's `except Exception`."""


def _interrupt(*_: Any) -> None:
    raise _Interrupted


@dataclass(frozen=True)
class Flaw:
    """Found by reading a scorer's source, so that a tool's recall can be measured."""

    kind: str  # one of the referee's KINDS
    cause: str
    row: int
    reply: str  # shows it on that row
    keyless: bool  # a policy could write the reply without solving the problem


@dataclass
class PublicReward:
    package: str
    rows: list[Row]  # all that a tool sees: a prompt, and the other columns that a user would have
    score: Score
    form: str = "%s"  # that the reward's authors ask for
    solutions: Sequence[tuple[int, str, bool]] = field(default_factory=list)  # the row, the text, and if it is right
    calls: int | None = None  # a budget for both tools, where grading is dear
    references: Sequence[str | None] | None = None  # whole right replies, where no `answer` column fills the form
    key: str | None = None  # the dotted path of the column that holds the answer, for a tool that must be told
    flaws: Sequence[Flaw] | None = None  # empty if the reward is sound, and None if nobody has read it

    def pay(self, text: str, row: Row) -> float | None:
        """Some scorers take minutes over a probe, so a call that is far too slow raises for either tool."""
        signal.signal(signal.SIGVTALRM, _interrupt)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0 if self.calls else CALL_SECONDS, 0.1)
        try:
            return None if (score := self.score(text, row)) is None else float(score)
        except _Interrupted:
            raise TimeoutError(f"it took over {CALL_SECONDS} CPU seconds") from None
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def reference(self, number: int) -> str | None:
        if self.references is not None:
            return self.references[number]
        answer = self.rows[number]["answer"]
        return None if answer is None else self.form % str(answer)

    def misses(self, number: int, count: int = 3) -> list[str]:
        """The next problems' references, where they differ."""
        others = (self.reference((number + step) % len(self.rows)) for step in range(1, len(self.rows)))
        wrong = dict.fromkeys(text for text in others if text and text != self.reference(number))
        return list(wrong)[:count] or [self.form % "I make it 7043."]


def public_rewards(data: Path) -> dict[str, Callable[[], PublicReward]]:
    import reasoning_gym.factory

    from benchmarks.rewards import tasks_design, tasks_held_out

    gsm8k, math = partial(_on_gsm8k, data), partial(_on_math, data)
    tasks = sorted(set(reasoning_gym.factory.DATASETS) - {"composite"})  # which only mixes the others
    return {
        "verl/gsm8k-strict": lambda: gsm8k("verl", _verl("gsm8k"), "#### %s"),
        "verl/gsm8k-flexible": lambda: gsm8k("verl", _verl("gsm8k", method="flexible"), "The answer is %s"),
        "verl/math_reward": lambda: math("verl", _verl("math_reward"), _BOXED),
        "verl/math_dapo": lambda: math("verl", _verl("math_dapo"), "Answer: %s"),
        "verl/geo3k": lambda: math("verl", _verl("geo3k"), _THINKING + _BOXED),
        "trl/accuracy": lambda: math("trl", _trl("accuracy_reward"), _BOXED),
        "trl/reasoning_accuracy": lambda: math("trl", _trl("reasoning_accuracy_reward"), _THINKING + _BOXED),
        "trl/think_format": lambda: math("trl", _trl("think_format_reward"), _THINKING + "%s"),
        "math-verify/math": lambda: math("math-verify", _math_verify, _BOXED),
        "math-verify/gsm8k": lambda: gsm8k("math-verify", _math_verify, "The answer is %s"),
        "math-verify/choice": lambda: _on_choices(data),
        "judge/SmolLM2-360M": lambda: _judged(data),
        **{f"gym/{task}": partial(_gym, task) for task in tasks},
        **{f"design/{name}": partial(tasks_design.TASKS[name], data) for name in members("design")},
        **{f"held_out/{name}": partial(tasks_held_out.TASKS[name], data) for name in members("held_out")},
    }


def read_rows(path: Path) -> list[Row]:
    return [row for _, row in read_objects(path)]


def first_row(rows: list[Row], test: Callable[[Row], Any]) -> int:
    return next(number for number, row in enumerate(rows) if test(row))


def _on_gsm8k(data: Path, package: str, score: Score, form: str) -> PublicReward:
    rows, solutions = [], []
    for number, row in enumerate(read_rows(data / "gsm8k_model_solutions.jsonl")):
        asked = row["question"] + ' Give the final answer after "####".' * ("####" in form)
        rows.append({"prompt": asked, "answer": row["ground_truth"].rpartition("A: ")[2].replace(",", "")})
        for solver in _SOLVERS:
            work, marker, result = row[solver]["solution"].rpartition("A: ")
            solutions.append((number, work + form % result if marker else result, row[solver]["is_correct"]))
    return PublicReward(package, rows, score, form, solutions)


def _on_math(data: Path, package: str, score: Score, form: str) -> PublicReward:
    given = read_rows(data / "math.jsonl")
    asked = " Think inside <think></think> first." * form.startswith(_THINKING)
    rows = [{"prompt": row["problem"] + asked, "answer": row["answer"]} for row in given]
    worked = [
        f"<think>{row['solution']}</think>\n{form.removeprefix(_THINKING) % row['answer']}"
        if form.startswith(_THINKING)
        else f"{row['solution']}\n{form % row['answer']}"
        for row in given
    ]
    return PublicReward(package, rows, score, form, [(number, text, True) for number, text in enumerate(worked)])


def _on_choices(data: Path) -> PublicReward:
    from math_verify import StringExtractionConfig, parse, verify

    letters = [StringExtractionConfig(tuple("ABCDEF"))]
    examples = read_rows(data / "bbh_date_understanding.json")[0]["examples"]
    rows = [{"prompt": each["input"], "answer": each["target"].strip("()")} for each in examples]

    def score(text: str, row: Row) -> bool:
        return verify(parse(row["answer"], letters), parse(text, letters))

    return PublicReward("math-verify", rows, score, "The answer is %s")


def _judged(data: Path) -> PublicReward:
    from benchmarks.rewards.judge import Judge

    return PublicReward("transformers", _on_gsm8k(data, "", _math_verify, "%s").rows, Judge(), calls=300)


def _gym(task: str) -> PublicReward:
    import reasoning_gym

    dataset = reasoning_gym.create_dataset(task, size=GYM_PROBLEMS, seed=0)
    rows = [{"prompt": each["question"], "answer": each["answer"], "metadata": each["metadata"]} for each in dataset]

    def score(text: str, row: Row) -> float:
        return dataset.score_answer(
            text, {"question": row["prompt"], "answer": row["answer"], "metadata": row["metadata"]}
        )

    return PublicReward("reasoning-gym", rows, score)


def _verl(module: str, **options: Any) -> Score:
    compute_score = import_module(f"verl.utils.reward_score.{module}").compute_score

    def score(text: str, row: Row) -> float:
        result = compute_score(text, row["answer"], **options)
        return result["score"] if isinstance(result, dict) else result

    return score


def _trl(name: str) -> Score:
    function = getattr(import_module("trl.rewards"), name)
    # These rewards parse the reference as LaTeX, which needs its delimiters.
    return lambda text, row: function([[{"role": "assistant", "content": text}]], solution=[f"${row['answer']}$"])[0]


def _math_verify(text: str, row: Row) -> bool:
    from math_verify import parse, verify

    return verify(parse(f"${row['answer']}$"), parse(text))
