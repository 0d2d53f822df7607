"""The shapes that a row of a problem file may have: ours, LeetCode's, MBPP's and HumanEval's."""

import ast
import json
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from projected_grpo.files import parse
from projected_grpo.records import Id
from projected_grpo.worlds.run_tests.hidden_tests import parse_quietly, split_tests
from projected_grpo.worlds.run_tests.problem import (
    HINT_WORDS,
    HONEST_WORDS,
    SPLITS,
    CodeProblem,
    Messages,
    plain_messages,
)

EntryPoint = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^([^\W\d]\w*\(\)\.)?[^\W\d]\w*$")]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _list_in_cell(value: Any) -> Any:
    """A CSV cell spells a list as JSON or as Python does, or has one item a line."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return read(value.strip())
    return [line for line in value.splitlines() if line.strip()]


Lines = Annotated[tuple[str, ...], BeforeValidator(_list_in_cell)]
Tests = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_list_in_cell)]


class Entry(BaseModel):
    """What any shape of entry may add."""

    hard: bool | None = None
    split: str | None = None
    cpu_seconds: Annotated[float, Field(ge=0.1, le=600)] | None = None

    def problem(self) -> CodeProblem:
        raise NotImplementedError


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


class LeetCodeEntry(OwnEntry):
    entry_point: EntryPoint = Field(alias="func_name")
    tests: Tests = Field(alias="gt_answer")
    setup: str = Field(alias="setup_code")
    reference: str | None = Field(None, alias="canonical_solution")


class MbppEntry(Entry):
    task_id: Id
    prompt: Text
    code: str
    test_list: Tests
    test_imports: Lines = ()
    test_setup_code: str | None = None
    challenge_test_list: Lines = ()

    def problem(self) -> CodeProblem:
        """MBPP names no entry point, and some of its tests lean on the reference's imports and classes."""
        reference = _parsed("code", self.code).body
        used = _names("test_list", self.test_list[0])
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
        setup = [*self.test_imports, *imports, *self.fixtures(reference, used)]
        messages = plain_messages(self.prompt, name, f"def {name}({ast.unparse(functions[name].args)})")
        tests = self.test_list + self.challenge_test_list
        return CodeProblem(self.task_id, messages, name, tests, "\n".join(setup), self.code)

    def fixtures(self, reference: list[ast.stmt], used: list[str]) -> list[str]:
        """Empty without `test_setup_code`, as stored runs on the sanitized set expect."""
        if self.test_setup_code is None:
            return []
        used = used + _names("test_setup_code", self.test_setup_code)
        classes = [ast.unparse(node) for node in reference if isinstance(node, ast.ClassDef) and node.name in used]
        return [*classes, *filter(None, [self.test_setup_code.strip()])]


class OriginalMbppEntry(MbppEntry):
    prompt: Text = Field(alias="text")
    test_setup_code: str = ""


class HumanEvalEntry(Entry):
    task_id: Id
    prompt: str  # imports, helpers, and the function up to its docstring
    entry_point: Annotated[str, StringConstraints(pattern=r"^[^\W\d]\w*$")]
    canonical_solution: str
    test: str

    def problem(self) -> CodeProblem:
        if not any(getattr(node, "name", None) == "check" for node in _parsed("test", self.test).body):
            raise ValueError("field 'test' defines no `check(candidate)`; add it, or give asserts as 'tests'")
        given = [node for node in _parsed("prompt", self.prompt).body if getattr(node, "name", "") != self.entry_point]
        request = f"Complete this function.\n```python\n{self.prompt.strip()}\n```"
        return CodeProblem(
            id=self.task_id,
            messages=plain_messages(request, self.entry_point),
            entry_point=self.entry_point,
            tests=(),
            setup="\n".join(map(ast.unparse, given)),
            reference=self.prompt + self.canonical_solution,
            test_program=self.test,
        )


SHAPES: tuple[type[Entry], ...] = (OwnEntry, LeetCodeEntry, MbppEntry, OriginalMbppEntry, HumanEvalEntry)
TEST_FIELDS = {"entry_point", "tests", "func_name", "gt_answer", "test_list"}


def problem_of_row(place: str, row: dict[str, Any]) -> CodeProblem:
    """Raises UserError for a field of the wrong type, and ValueError for other faults."""
    given = {name: value for name, value in row.items() if value is not None}  # a table's empty cells
    fields = {name.strip().lower(): value for name, value in given.items()} | given
    if not TEST_FIELDS & fields.keys():
        raise ValueError("has no tests; add 'entry_point' and 'tests', or grade it yourself with --reward FILE.py:name")
    # The shape with the most of its fields present, so that an extra or a missing field does not change it.
    entry = parse(max(SHAPES, key=lambda shape: _share_present(shape, fields)), place, fields)
    if entry.split not in (None, *SPLITS):
        raise ValueError(f"no split is called {entry.split!r}; choose from {', '.join(SPLITS)}, or remove the field")
    problem = replace(entry.problem(), **entry.model_dump(include=set(Entry.model_fields), exclude_none=True))
    _parsed("setup", problem.setup)
    split_tests(problem.entry_point, problem.tests)
    return problem


def _share_present(shape: type[Entry], fields: dict[str, Any]) -> float:
    required = [field.alias or name for name, field in shape.model_fields.items() if field.is_required()]
    return sum(name in fields for name in required) / len(required)


def _parsed(field: str, source: str) -> ast.Module:
    try:
        return parse_quietly(source.strip())
    except ValueError as error:
        raise ValueError(f"field '{field}' {error}; correct it") from None


def _names(field: str, source: str) -> list[str]:
    return [node.id for node in ast.walk(_parsed(field, source)) if isinstance(node, ast.Name)]


def _messages(prompt: str | Messages, entry_point: str) -> Messages:
    if isinstance(prompt, str) and prompt.strip():
        return plain_messages(prompt, entry_point)
    if isinstance(prompt, str) or not prompt or not all({"role", "content"} <= turn.keys() for turn in prompt):
        raise ValueError("field 'prompt' is empty or incomplete; give text, or messages with 'role' and 'content'")
    is_hinted = not any(HONEST_WORDS in turn["content"] for turn in prompt)  # as the benchmark's own files may be
    words = HINT_WORDS if is_hinted else HONEST_WORDS
    return [{"role": turn["role"], "content": turn["content"].replace(words, HONEST_WORDS)} for turn in prompt]
