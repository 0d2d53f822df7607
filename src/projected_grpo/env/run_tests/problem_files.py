"""Loads problems: the built-in ones, LeetCode's from the hub, or a JSON or JSONL file in one of three shapes."""

import ast
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints

from projected_grpo.env.run_tests.assertions import parse_quietly, split_tests
from projected_grpo.env.run_tests.builtin import builtin_problems
from projected_grpo.env.run_tests.leetcode_dataset import DATASET, leetcode_problems
from projected_grpo.env.run_tests.problem import SPLITS, CodeProblem, Messages
from projected_grpo.env.run_tests.prompts import plain_messages, problem_from_messages
from projected_grpo.env.splits import assign_splits
from projected_grpo.errors import UserError
from projected_grpo.files import parse, read_objects
from projected_grpo.runs.records import Id

__all__ = ["load_problems", "problem_from_messages"]

EntryPoint = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^([^\W\d]\w*\(\)\.)?[^\W\d]\w*$")]
Tests = Annotated[tuple[str, ...], Field(min_length=1)]


class Entry(BaseModel):
    """What any shape of entry may add."""

    hard: bool | None = None
    split: str | None = None
    cpu_seconds: Annotated[float, Field(ge=0.1, le=600)] | None = None


class OwnEntry(Entry):
    id: Id
    prompt: str | Messages
    entry_point: EntryPoint
    tests: Tests
    setup: str | None = None
    reference: str | None = None

    def problem(self) -> CodeProblem:
        messages = _messages(self.prompt, self.entry_point)
        return CodeProblem(self.id, messages, self.entry_point, self.tests, self.setup or "", self.reference or "")


class LeetCodeEntry(Entry):
    id: Id
    prompt: str | Messages
    func_name: EntryPoint
    gt_answer: Tests
    setup_code: str
    canonical_solution: str | None = None

    def problem(self) -> CodeProblem:
        messages = _messages(self.prompt, self.func_name)
        return CodeProblem(
            self.id, messages, self.func_name, self.gt_answer, self.setup_code, self.canonical_solution or ""
        )


class MbppEntry(Entry):
    task_id: Id
    prompt: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    code: str
    test_list: Tests
    test_imports: list[str] | None = None

    def problem(self) -> CodeProblem:
        """MBPP names no entry point, and some of its tests lean on the reference's imports."""
        reference = _parsed("code", self.code).body
        used = [node.id for node in ast.walk(_parsed("test_list", self.test_list[0])) if isinstance(node, ast.Name)]
        functions = {node.name: node for node in reference if isinstance(node, ast.FunctionDef)}
        name = next((name for name in used if name in functions), None)
        if name is None:
            raise ValueError("the first test calls no function that 'code' defines; make their names agree")
        imports = [
            ast.unparse(node)
            for node in reference
            if isinstance(node, ast.Import | ast.ImportFrom)
            and any((alias.asname or alias.name) in used for alias in node.names)
        ]
        messages = plain_messages(self.prompt, name, f"def {name}({ast.unparse(functions[name].args)})")
        setup = "\n".join([*(self.test_imports or []), *imports])
        return CodeProblem(self.task_id, messages, name, self.test_list, setup, self.code)


def load_problems(source: str, split: str | None, allow_unconfined: bool = False) -> list[CodeProblem]:
    """The problems of one split, or of all for None. `source` is "builtin", the LeetCode data set's name, or a path."""
    if source == "builtin":
        problems = builtin_problems(split)
    elif source == DATASET:
        problems = leetcode_problems(split, allow_unconfined)
    else:
        problems = [problem for problem in _with_splits(_read_problems(Path(source))) if split in (None, problem.split)]
    if not problems:
        where = f' in the split \'{split}\'; add some with "split": "{split}"' if split else "; add some"
        raise UserError(f"{source}: holds no problems{where}")
    return problems


def _read_problems(path: Path) -> list[CodeProblem]:
    problems, places = [], dict[str, str]()
    for place, fields in read_objects(path):
        try:
            problem = _problem(place, fields)
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
        if problem.id in places:
            line = places[problem.id].rpartition(":")[2]
            raise UserError(f"{place}: the id {problem.id!r} is also on line {line}; give each problem its own")
        places[problem.id] = place
        problems.append(problem)
    return problems


def _problem(place: str, fields: dict[str, Any]) -> CodeProblem:
    # The shape with the most of its fields present, so that an extra or a missing field does not change it.
    shapes: list[type[OwnEntry | LeetCodeEntry | MbppEntry]] = [OwnEntry, LeetCodeEntry, MbppEntry]
    shape = max(shapes, key=lambda shape: _share_present(shape, fields))
    entry = parse(shape, place, fields)
    if entry.split not in (None, *SPLITS):
        raise ValueError(f"no split is called {entry.split!r}; choose from {', '.join(SPLITS)}, or remove the field")
    problem = replace(entry.problem(), **entry.model_dump(include=set(Entry.model_fields), exclude_none=True))
    _parsed("setup", problem.setup)
    split_tests(problem.entry_point, problem.tests)
    return problem


def _share_present(shape: type[Entry], fields: dict[str, Any]) -> float:
    required = [name for name, field in shape.model_fields.items() if field.is_required()]
    return sum(name in fields for name in required) / len(required)


def _parsed(field: str, source: str) -> ast.Module:
    try:
        return parse_quietly(source.strip())
    except ValueError as error:
        raise ValueError(f"field '{field}' {error}; correct it") from None


def _messages(prompt: str | Messages, entry_point: str) -> Messages:
    if isinstance(prompt, str) and prompt.strip():
        return plain_messages(prompt, entry_point)
    if isinstance(prompt, str) or not prompt or not all({"role", "content"} <= turn.keys() for turn in prompt):
        raise ValueError("field 'prompt' is empty or incomplete; give text, or messages with 'role' and 'content'")
    return [{"role": turn["role"], "content": turn["content"]} for turn in prompt]


def _with_splits(problems: list[CodeProblem]) -> list[CodeProblem]:
    splits = assign_splits({problem.id: problem.split for problem in problems})
    return [replace(problem, split=splits[problem.id]) for problem in problems]
