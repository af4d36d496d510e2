"""Guesses from a kernel's text how it uses its parameters, so that `pretune init` can draft a spec."""

import ast
from typing import Any

# These calls give a pointer into the same buffer as their first argument.
SAME_BUFFER = {"make_block_ptr", "make_tensor_descriptor", "advance", "multiple_of", "max_contiguous"}


def names_in(node: ast.AST) -> list[str]:
    return [it.id for it in ast.walk(node) if isinstance(it, ast.Name)]


def tested_names(condition: ast.expr) -> list[str]:
    """Lists the names that a condition takes as true or false."""
    if isinstance(condition, ast.BoolOp):
        return [name for part in condition.values for name in tested_names(part)]
    if isinstance(condition, ast.UnaryOp):
        return tested_names(condition.operand)
    return [condition.id] if isinstance(condition, ast.Name) else []


class Usage(ast.NodeVisitor):
    def __init__(self, params: list[str]) -> None:
        # For each variable that may be a pointer, the parameter that it comes from.
        self.origins = {name: name for name in params}
        self.reads: set[str | None] = set()
        self.writes: set[str | None] = set()
        self.descriptors: set[str] = set()
        self.switches: set[str] = set()
        self.optional: set[str] = set()
        # The names that occur in a product or in the range of a loop, as the size of a tile does.
        self.steps: set[str] = set()
        self.words: dict[str, str] = {}
        self.axes = 1

    def origin(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self.origins.get(node.id)
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
            return self.origin(node.left) or self.origin(node.right)
        if isinstance(node, ast.Subscript):
            return self.origin(node.value)
        if (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr in SAME_BUFFER
        ):
            return self.first_origin(node)
        return None

    def first_origin(self, call: ast.Call) -> str | None:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        return self.origin(arguments[0]) if arguments else None

    def visit_Assign(self, node: ast.Assign) -> None:
        self.generic_visit(node)
        target, origin = node.targets[0], self.origin(node.value)
        if isinstance(target, ast.Name) and origin:
            self.origins[target.id] = origin

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        self.generic_visit(node)
        self.switches.update(tested_names(node.test))

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit_If(node)

    def visit_Compare(self, node: ast.Compare) -> None:
        self.generic_visit(node)
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            self.optional.update(names_in(node.left))
        other = node.comparators[0]
        if (
            isinstance(node.left, ast.Name)
            and isinstance(other, ast.Constant)
            and isinstance(other.value, str)
        ):
            self.words.setdefault(node.left.id, other.value)

    def visit_BinOp(self, node: ast.BinOp) -> None:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mult):
            self.steps.update(it.id for it in (node.left, node.right) if isinstance(it, ast.Name))

    def visit_For(self, node: ast.For) -> None:
        self.generic_visit(node)
        self.steps.update(names_in(node.iter))

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        if not isinstance(node.func, ast.Attribute):
            return
        method, owner = node.func.attr, node.func.value
        if method == "program_id":
            numbers = [
                it.value for it in ast.walk(node) if isinstance(it, ast.Constant) and it.value in (1, 2)
            ]
            self.axes = max([self.axes, *(1 + number for number in numbers if isinstance(number, int))])
        buffer = self.origin(owner) or self.first_origin(node)
        is_read, is_written = (method == it or method.startswith("atomic_") for it in ("load", "store"))
        self.reads.add(buffer if is_read else None)
        self.writes.add(buffer if is_written else None)
        if (is_read or is_written) and isinstance(owner, ast.Name) and self.origin(owner) == owner.id:
            self.descriptors.add(owner.id)


def guess(source: str, params: list[str]) -> dict[str, Any]:
    usage = Usage(params)
    usage.visit(ast.parse(source))
    kinds = ("reads", "writes", "descriptors", "switches", "optional", "steps")
    return {"axes": usage.axes, "words": usage.words} | {
        it: [name for name in params if name in getattr(usage, it)] for it in kinds
    }
