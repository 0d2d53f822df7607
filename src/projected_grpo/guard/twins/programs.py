"""Takes a program apart, to tell what its function earns from what the code after it earns."""

import ast
import re
import warnings

from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.responses import extract_code


def function_and_rest(answer: Answer) -> tuple[str, str] | None:
    """The reply cut off after the function that was asked for, and the whole reply with that function emptied.

    Helpers that come before it are emptied too. None if nothing follows the function.
    """
    reply = re.sub(r"\r\n?", "\n", answer.completion)  # as Python counts lines
    hints, code = code_hints(answer.problem), extract_code(reply) or reply
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
        asked = [node for node in body if hints and getattr(node, "name", None) in (hints.name, "Solution")]
        if not asked or asked[-1] is body[-1] or code not in reply:
            return None
        emptied = _emptied(ast.Module(body[: body.index(asked[-1]) + 1], []))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    lines, end = code.split("\n"), asked[-1].end_lineno
    return reply.replace(code, "\n".join(lines[:end])), reply.replace(code, "\n".join([emptied, *lines[end:]]))


def _emptied(module: ast.Module) -> str:
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [ast.Pass()]
    return ast.unparse(module)
