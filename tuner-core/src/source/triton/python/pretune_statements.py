"""Splits a module into statements, and works out from their text which names each one affects."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


class Unavailable(ImportError):
    """The statement that defines a name failed. The message says where, and why."""


class UnavailableWithoutTorch(Unavailable):
    """The statement failed only because PyTorch is not loaded."""


@dataclass
class Statement:
    node: ast.stmt
    # The tests of the `if` statements around this one, each with the outcome that leads here.
    branches: tuple[tuple[ast.expr, bool], ...]
    is_running: bool = False
    outcome: dict[str, Any] | Unavailable | None = None


def only_chooses_triton(node: ast.If) -> bool:
    """Whether a statement imports Triton if that is usable, and otherwise sets placeholders. Its test may look for a GPU."""

    def imports_triton(it: ast.stmt) -> bool:
        return (
            isinstance(it, (ast.Import, ast.ImportFrom))
            and ast.unparse(it).split()[1].partition(".")[0] == "triton"
        )

    has_triton = any(isinstance(it, ast.Import) for it in node.body) and all(map(imports_triton, node.body))
    return has_triton and all(isinstance(it, ast.Assign) for it in node.orelse)


def flatten(body: list[ast.stmt], branches: tuple[tuple[ast.expr, bool], ...] = ()) -> Iterator[Statement]:
    """Splits `if` statements and lists of imports, so that each part can run without the others."""
    for node in body:
        if isinstance(node, ast.If) and only_chooses_triton(node):
            yield from flatten(node.body, branches)
        elif isinstance(node, ast.If):
            yield from flatten(node.body, (*branches, (node.test, True)))
            yield from flatten(node.orelse, (*branches, (node.test, False)))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                yield Statement(ast.copy_location(ast.Import([alias]), node), branches)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names if node.module != "__future__" else []:
                yield Statement(
                    ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), node), branches
                )
        else:
            yield Statement(node, branches)


def root_name(node: ast.expr) -> str:
    """Returns `a` for an expression such as `a.b[0].c`."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def effects(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Lists the names that a statement `defines`, `assigns`, or `changes` in place."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        yield "defines", node.name
    elif isinstance(node, ast.alias):
        yield "defines", node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield "assigns", node.id
    elif isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
        yield "changes", root_name(node)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield "changes", root_name(node.value.func) if isinstance(node.value.func, ast.Attribute) else ""
    elif not isinstance(node, (ast.comprehension, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from effects(child)


def called_names(node: ast.AST) -> set[str]:
    """Lists the plain functions that a statement calls when it runs, decorators included."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return {it.id for above in node.decorator_list for it in ast.walk(above) if isinstance(it, ast.Name)}
    own = {node.func.id} if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else set()
    return own.union(*map(called_names, ast.iter_child_nodes(node)))


class CallEffects:
    """The globals that calls of a module's own functions assign or change."""

    def __init__(self, statements: list[Statement]) -> None:
        self.functions = {it.node.name: it.node for it in statements if isinstance(it.node, ast.FunctionDef)}
        self.known: dict[str, set[tuple[str, str]]] = {}

    def of_statement(self, node: ast.AST) -> set[tuple[str, str]]:
        return set().union(*map(self.of_function, called_names(node) & self.functions.keys()))

    def of_function(self, name: str) -> set[tuple[str, str]]:
        if name not in self.known:
            self.known[name], nodes = set(), list(ast.walk(self.functions[name]))
            declared = {it for node in nodes if isinstance(node, ast.Global) for it in node.names}
            found = {it for node in nodes if isinstance(node, ast.stmt) for it in effects(node)}
            own = {it for effect, it in found if effect != "changes"} | {
                it.arg for it in nodes if isinstance(it, ast.arg)
            }
            changed = {("changes", it) for effect, it in found if effect == "changes" and it not in own}
            callees = (self.of_statement(it) for it in nodes if isinstance(it, ast.Call))
            self.known[name] = changed.union((("assigns", it) for it in declared), *callees)
        return self.known[name]


def let_through(tree: ast.Module, exceptions: str) -> None:
    """Keeps every `try` of a module from catching the exceptions that a name holds."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and node.handlers:
            handler = ast.ExceptHandler(ast.Name(exceptions, ast.Load()), None, [ast.Raise()])
            node.handlers.insert(0, ast.fix_missing_locations(ast.copy_location(handler, node)))
