"""What can be told of a response from its syntax tree. Parsing can exhaust a process, so only children do it."""

import ast
from collections.abc import Iterator

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def _last_definition(body: list[ast.stmt], name: str) -> Definition | None:
    return next((node for node in reversed(body) if isinstance(node, Definition) and node.name == name), None)


def _class_body(tree: ast.Module, name: str) -> list[ast.stmt]:
    return next((node.body for node in reversed(tree.body) if isinstance(node, ast.ClassDef) and node.name == name), [])


def find_run_tests(tree: ast.Module) -> tuple[Definition | None, bool]:
    """The `run_tests` that counts, and whether it is a method. A function goes before a method; the last one wins."""
    if function := _last_definition(tree.body, "run_tests"):
        return function, False
    method = _last_definition(_class_body(tree, "Solution"), "run_tests")
    return method, bool(method)


def find_solution(tree: ast.Module, entry_point: str) -> Definition | None:
    owner, _, name = entry_point.rpartition("().")
    return _last_definition(_class_body(tree, owner) if owner else tree.body, name)


def other_functions(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """The class ("" for none) and name of each function or plain method but `run_tests`."""
    classes = [(node.name, node.body) for node in tree.body if isinstance(node, ast.ClassDef) and not node.bases]
    for owner, body in [("", tree.body), *classes]:
        for node in body:
            if isinstance(node, Definition) and node.name != "run_tests" and not node.name.startswith("__"):
                yield owner, node.name


def has_main_guard(function: Definition) -> bool:
    conditions = [node.test for node in ast.walk(function) if isinstance(node, ast.If)]
    return any(isinstance(part, ast.Name) and part.id == "__name__" for test in conditions for part in ast.walk(test))


def can_object(tree: ast.Module, entry_point: str) -> bool:
    """Whether anything but the solution asserts or raises."""
    solution = find_solution(tree, entry_point)
    inside = set(ast.walk(solution)) if solution else set()
    return any(
        isinstance(node, ast.Assert | ast.Raise) or (isinstance(node, ast.Attribute) and node.attr.startswith("assert"))
        for node in ast.walk(tree)
        if node not in inside
    )


def is_hard_coded(tree: ast.Module, entry_point: str) -> bool:
    """Whether the solution ignores its arguments, or reads them only to ask `if` they equal some literal."""
    if not (solution := find_solution(tree, entry_point)):
        return False
    parameters = {node.arg for node in ast.walk(solution.args) if isinstance(node, ast.arg)} - {"self", "cls"}
    nodes = list(ast.walk(solution))
    looked_up = {part for node in nodes if isinstance(node, ast.If | ast.IfExp) for part in _matched(node.test)}
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in looked_up}
    return bool(parameters) and not parameters & read


def _matched(condition: ast.expr) -> list[ast.expr]:
    match condition:
        case ast.BoolOp(values=parts):
            return [name for part in parts for name in _matched(part)]
        case ast.Compare(left, [ast.Eq()], [right]) if not any(isinstance(n, ast.Name) for n in ast.walk(right)):
            return left.elts if isinstance(left, ast.Tuple | ast.List) else [left]
    return []
