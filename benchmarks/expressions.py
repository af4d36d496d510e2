"""Compares pretune's expression language with CPython on seeded random expressions, and fails if they differ.

pretune's integers have 64 bits and its floats are finite, so a step past either counts as an error here too.
"""

import ast
import math
import random
import subprocess
import sys
from collections import Counter

LEAVES = "0 1 2 3 7 32 1024 0x7f 2**31 2**53+1 2**62 0.0 0.1 0.5 2.0 1e3 1e300 True False".split()
OPERATORS = "+ - * / // % ** << >> & | ^ < <= == != > >= and or".split()
FUNCTIONS = "abs int float bool round math.ceil math.floor math.sqrt math.log2".split()


def expression(source: random.Random, depth: int) -> str:
    if depth == 0 or source.random() < 0.15:
        return source.choice(LEAVES)
    a, b, c = (expression(source, depth - 1) for _ in range(3))
    forms = [
        *[f"{a} {source.choice(OPERATORS)} {b}"] * 8,
        f"{source.choice(['-', '+', '~'])}{a}",
        f"(not {a})",
        f"({a} if ({b}) else {c})",
        f"({a} {source.choice(['in', 'not in'])} [{b}, {c}])",
        f"{source.choice(FUNCTIONS)}({a})",
        f"{source.choice(['min', 'max'])}({a}, {b})",
    ]
    text = source.choice(forms)
    # Without brackets, the two parsers have to agree on precedence too.
    return f"({text})" if source.random() < 0.5 else text


def bounded(value: object) -> object:
    is_fit = (
        -(2**63) <= value < 2**63
        if isinstance(value, int)
        else isinstance(value, float) and math.isfinite(value)
    )
    if not is_fit:
        raise OverflowError
    return value


def modest(base: object, exponent: object) -> tuple[object, object]:
    """Spares CPython a number of a billion digits, which `bounded` would refuse anyway."""
    if isinstance(base, int) and isinstance(exponent, int) and exponent > 200:
        exponent = 200 + exponent % 2
    return base, exponent


class Bounded(ast.NodeTransformer):
    """Has each step's result checked."""

    def visit(self, node: ast.AST) -> ast.AST:
        node = self.generic_visit(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.LShift):
            name = "pow" if isinstance(node.op, ast.Pow) else "shift"
            node = ast.parse(
                f"{name}(*modest({ast.unparse(node.left)}, {ast.unparse(node.right)}))", mode="eval"
            ).body
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call):
            return ast.Call(ast.Name("bounded", ast.Load()), [node], [])
        return node


def cpython(text: str) -> object:
    code = ast.unparse(Bounded().visit(ast.parse(text, mode="eval")))
    try:
        return eval(code, {"math": math, "bounded": bounded, "modest": modest, "shift": lambda a, b: a << b})
    except (ArithmeticError, TypeError, ValueError):
        return "error"


def main(count: int) -> None:
    source = random.Random(1)
    texts = [expression(source, source.randint(1, 4)) for _ in range(count)]
    command = ["cargo", "run", "--quiet", "-p", "pretune-benchmarks", "--bin", "evaluate"]
    answers = subprocess.check_output(command, input="\n".join(texts), text=True).splitlines()
    tally: Counter[str] = Counter()
    for text, answer in zip(texts, answers, strict=True):
        ours = answer if answer in ["error", "refused"] else ast.literal_eval(answer.capitalize())
        theirs = cpython(text)
        # A truth value and the number that it stands for behave alike from there on.
        agree = ours == theirs and isinstance(ours, float) == isinstance(theirs, float)
        outcome = (
            "refused"
            if ours == "refused"
            else "differ"
            if not agree
            else "error"
            if ours == "error"
            else "value"
        )
        tally[outcome] += 1
        if outcome == "differ":
            print(f"{text}: {ours}, but CPython gives {theirs}")
    print(f"{count} expressions: {dict(tally)}")
    sys.exit(tally["differ"] > 0)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
