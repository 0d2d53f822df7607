"""Takes a program apart, to tell what its function earns from what the code beside it earns."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping

from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.responses import extract_code

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef


def function_and_rest(answer: Answer) -> tuple[str, str] | None:
    """The reply with only the asked function and what that needs, and the whole reply with those emptied.

    None if the program holds nothing else.
    """
    reply = re.sub(r"\r\n?", "\n", answer.completion)  # as Python counts lines
    hints, code = code_hints(answer.problem), extract_code(reply) or reply
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
        asked = [node for node in body if hints and getattr(node, "name", None) in (hints.name, "Solution")]
        if not asked or code not in reply:
            return None
        solution = _with_what_they_use(asked[-1:], body)
        end = max(node.end_lineno or 0 for node in solution)
        # What runs before that point may set things up, and so may a decorator.
        running = [node for node in body if not isinstance(node, _Definition) or node.decorator_list]
        kept = _with_what_they_use([*solution, *(node for node in running if node.lineno <= end)], body)
        if len(kept) == len(body):
            return None
        emptied = {node: [_emptied(node)] for node in solution if isinstance(node, _Definition)}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    lines, unused = code.split("\n"), [node for node in body if node not in kept and isinstance(node, _Definition)]
    function = _replaced(lines[:end], {node: [] for node in unused})
    if function == code:  # the rest shares a line with what is needed
        return None
    return reply.replace(code, function), reply.replace(code, _replaced(lines, emptied))


def _with_what_they_use(statements: Iterable[ast.stmt], body: list[ast.stmt]) -> set[ast.stmt]:
    binders = defaultdict(list)
    for node in body:
        for name in [node.name] if isinstance(node, _Definition) else _bound_in(node):
            binders[name].append(node)
    found, waiting = set[ast.stmt](), list(statements)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - _bound_in(node)
            waiting += [binder for name in names for binder in binders.pop(name, [])]
    return found


def _bound_in(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.alias(name, other_name):
                names.add(other_name or name.partition(".")[0])
    return names


def _emptied(definition: _Definition) -> str:
    for node in ast.walk(definition):
        if isinstance(node, _Function):
            node.body = [ast.Pass()]
    return ast.unparse(definition)


def _replaced(lines: list[str], changes: Mapping[_Definition, list[str]]) -> str:
    lines = list(lines)
    for node in sorted(changes, key=lambda node: -node.lineno):
        first = min(each.lineno for each in [node, *node.decorator_list])
        lines[first - 1 : node.end_lineno] = changes[node]
    return "\n".join(lines)
