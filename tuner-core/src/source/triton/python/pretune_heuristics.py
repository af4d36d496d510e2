"""Turns a function of `@triton.heuristics` into an expression that a table can evaluate without Python.

The function is called with arguments that record what is computed with them. Wherever it tests one of them, it is
called again for the other outcome, and the two results become `a if test else b`.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import triton
import triton.language as tl

MAX_TESTS = 12

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
FUNCTIONS = {"neg": "-", "abs": "abs", "ceil": "ceil", "floor": "floor", "round": "round"}


class Untraceable(BaseException):
    """The function does something that no expression can. Neither its own handlers nor `hasattr` catch this."""


def literal(value: object) -> str:
    """Writes a value as an expression of a spec, or raises `TypeError`."""
    if isinstance(value, Traced):
        return value.text
    if isinstance(value, tl.constexpr):
        return literal(value.value)
    if isinstance(value, tl.dtype):
        return repr(
            next(
                f"tl.{name}"
                for name, known in vars(tl).items()
                if isinstance(known, tl.dtype) and known == value
            )
        )
    if isinstance(value, (int, float)) and value < 0:
        return f"({value!r})"
    if value is None or isinstance(value, (int, float, str)):
        return repr(value)
    raise TypeError(f"it gives a {type(value).__name__}")


class Run:
    """One call of the function. Its tests get the outcomes that are `given` for them, and any further ones hold."""

    def __init__(self, given: dict[str, bool]) -> None:
        self.outcomes = dict(given)

    def test(self, text: str) -> bool:
        if len(self.outcomes) > MAX_TESTS:
            raise Untraceable(f"it makes over {MAX_TESTS} tests")
        return self.outcomes.setdefault(text, True)


def is_asked_by_triton() -> bool:
    """Whether the caller's caller is in Triton, whose helpers only check that an argument is no `constexpr`."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] == "triton"


class Traced:
    """A number that is known only as an expression of the kernel's parameters."""

    def __init__(self, run: Run, text: str) -> None:
        self.run, self.text = run, text

    def __bool__(self) -> bool:
        return self.run.test(self.text)

    def __getattr__(self, name: str) -> object:
        if is_asked_by_triton():
            raise AttributeError(name)
        raise Untraceable(f"it reads `{self.text}.{name}`")

    def __getattribute__(self, name: str) -> Any:  # noqa: ANN401
        # `isinstance` reads this.
        if name == "__class__" and not is_asked_by_triton():
            raise Untraceable(f"it tests the type of `{self.text}`")
        return super().__getattribute__(name)

    def __hash__(self) -> int:
        raise Untraceable(f"it looks `{self.text}` up in a set or a dictionary")

    def __repr__(self) -> str:
        raise Untraceable(f"it turns `{self.text}` into text")

    def apply(self, form: str, *others: object) -> "Traced":
        return Traced(self.run, form.format(self.text, *map(literal, others)))


def define(method: str, form: str) -> None:
    setattr(Traced, f"__{method}__", lambda self, *others: self.apply(form, *others))


for method, symbol in (OPERATORS | COMPARISONS).items():
    define(method, f"({{0}} {symbol} {{1}})")
for method, symbol in OPERATORS.items():
    define(f"r{method}", f"({{1}} {symbol} {{0}})")
for method, name in FUNCTIONS.items():
    define(method, f"({name}({{0}}))")


class Arguments(Mapping[str, Traced | None]):
    """The kernel's arguments by name. `is None` cannot be traced, so each is tried both as `None` and as a number."""

    def __init__(self, run: Run, names: list[str]) -> None:
        self.run, self.names = run, names

    def __getitem__(self, name: str) -> Traced | None:
        if name not in self.names:
            raise KeyError(name)
        return Traced(self.run, name) if self.run.test(f"present({name})") else None

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@contextmanager
def traceable(name: str, form: str) -> Iterator[None]:
    """Makes one of Triton's helpers give an expression of this form."""
    helper = getattr(triton, name)
    usual = helper.fn

    def traced(*args: object) -> object:
        runs = [arg.run for arg in args if isinstance(arg, Traced)]
        if any(arg is None for arg in args):
            raise TypeError("it computes with a NoneType")
        return Traced(runs[0], form.format(*map(literal, args))) if runs else usual(*args)

    helper.fn = traced
    try:
        yield
    finally:
        helper.fn = usual


def explore(function: Callable[[Arguments], object], names: list[str], given: dict[str, bool]) -> str:
    """Returns the function's result as an expression, given the outcomes of its first tests."""
    run = Run(given)
    result = literal(function(Arguments(run, names)))
    tests = list(run.outcomes)
    for index in reversed(range(len(given), len(tests))):
        test, earlier = tests[index], {it: run.outcomes[it] for it in tests[:index]}
        try:
            otherwise = explore(function, names, earlier | {test: False})
        except TypeError as error:
            if not test.startswith("present(") or "NoneType" not in str(error):
                raise
            # The function computes with this argument, so it is never `None`.
            continue
        if (result, otherwise) == ("True", "False"):
            result = f"bool({test})"
        elif result != otherwise:
            result = f"({result} if {test} else {otherwise})"
    return result


def trace(function: Callable[[Arguments], object], names: list[str]) -> dict[str, str]:
    """Returns a heuristic as `{"Ok": expression}`, or `{"Err": why it has none}`."""
    if "type" in getattr(getattr(function, "__code__", None), "co_names", ()):
        return {"Err": "it tests a type"}
    try:
        with traceable("cdiv", "ceil_div({}, {})"), traceable("next_power_of_2", "(2 ** ceil(log2({})))"):
            return {"Ok": explore(function, names, {})}
    except (Exception, Untraceable) as error:
        return {"Err": str(error)}
