"""Imports Python files one statement at a time, and runs only the statements that a kernel needs.

A kernel's file often imports PyTorch and a whole server, none of which the kernel itself uses. So a module starts
empty here. When one of its names is first looked up, the top-level statements that define that name are run, and they
look up others in turn.
"""

import __future__

import ast
import builtins
import hashlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from pretune_machine import NeedsTorch
from pretune_statements import (
    CallEffects,
    Unavailable,
    UnavailableWithoutTorch,
    effects,
    flatten,
    let_through,
)

# These are imported as usual. The tuner records Triton's version, and tracks no file of the others.
ORDINARY = sys.stdlib_module_names | {"triton", "numpy", "packaging", "typing_extensions"}

# The importers that are running a statement, the innermost last.
RUNNING: list["Importer"] = []


def note_file(event: str, details: tuple[Any, ...]) -> None:
    """Notes each file of data that a module's own code opens, since a kernel's constants may come from there."""
    if event != "open" or not RUNNING or not isinstance(details[0], (str, os.PathLike)):
        return
    path, is_read = Path(details[0]).absolute(), details[2] & os.O_ACCMODE == os.O_RDONLY
    is_of_the_system = (
        path.parts[1:2] in [("proc",), ("sys",), ("dev",), ("etc",)] or "-info" in path.parent.suffix
    )
    if is_read and path.suffix not in (".py", ".pyc") and not is_of_the_system:
        RUNNING[-1].data.update([path] if path.is_file() else [])


sys.addaudithook(note_file)


class Locals(dict[str, Any]):
    """The names that one statement sets. Any other has the value that the statements before it left."""

    def __init__(self, source: "Source", index: int) -> None:
        self.source, self.index = source, index

    def __missing__(self, name: str) -> object:
        return self.source.lookup(name, self.index)

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, value)
        # A comprehension in a loop finds the loop's variable among the globals.
        self.source.module.__dict__[name] = value


class Builtins(dict[str, Any]):
    """Python asks this for each name that a function does not find among its module's globals."""

    def __init__(self, source: "Source") -> None:
        super().__init__(vars(builtins), __import__=source.importer.import_statement)
        self.source = source

    def __getitem__(self, name: str) -> object:
        # Triton has `inspect` look up every name in a kernel, even the `exp` of `tl.exp`.
        if sys._getframe(1).f_globals.get("__name__") == "inspect":
            return super().__getitem__(name)
        try:
            return self.source.resolve(name)
        except KeyError:
            return super().__getitem__(name)


class Source:
    """The statements of one module."""

    def __init__(self, importer: "Importer", name: str, path: Path | None, folders: list[str] | None) -> None:
        self.importer, self.path, self.module = importer, path, ModuleType(name)
        content = path.read_bytes() if path else b""
        self.digest = hashlib.sha256(content).hexdigest()
        tree = ast.parse(content, str(path))
        futures = [it for it in tree.body if isinstance(it, ast.ImportFrom) and it.module == "__future__"]
        self.defers_annotations = any(alias.name == "annotations" for it in futures for alias in it.names)
        # A fallback for a failure that the real PyTorch would not have had must not be taken.
        let_through(tree, "__needs_torch__")
        self.module.__dict__["__needs_torch__"] = (NeedsTorch, UnavailableWithoutTorch)
        self.statements = list(flatten(tree.body))
        self.tests: dict[ast.expr, bool] = {}

        found = [(index, *effect) for index, it in enumerate(self.statements) for effect in effects(it.node)]
        calls = CallEffects(self.statements)
        self.by_calls = [calls.of_statement(it.node) for it in self.statements]
        found += [(index, *effect) for index, of_calls in enumerate(self.by_calls) for effect in of_calls]
        # A call such as `benchmark.run()` is no part of defining a function or a module, but `CONFIGS.append(…)` is a
        # part of defining a variable.
        variables = {name for _, effect, name in found if effect == "assigns"}
        self.definitions: dict[str, set[int]] = {}
        for index, effect, name in found:
            if effect != "changes" or name in variables:
                self.definitions.setdefault(name, set()).add(index)

        self.module.__dict__.update(__builtins__=Builtins(self), __getattr__=self.attribute)
        self.module.__dict__.update(__file__=path and str(path))
        self.module.__package__ = (
            self.module.__name__ if folders is not None else self.module.__name__.rpartition(".")[0]
        )
        if folders is not None:
            self.module.__path__ = folders

    def extend_search_path(self) -> None:
        """Runs statements such as `sys.path.insert(…)`, on which the module's imports may depend."""
        for index, statement in enumerate(self.statements):
            if isinstance(statement.node, ast.Expr) and ast.unparse(statement.node).startswith("sys.path."):
                self.run(index)

    def resolve(self, name: str) -> object:
        """Returns the value that a name has at the end of the module, and makes it a global. Raises `KeyError` if the
        module never defines it."""
        if name not in self.module.__dict__:
            running = [index for index in self.definitions.get(name, ()) if self.statements[index].is_running]
            if running:
                return self.lookup(name, min(running))
            self.module.__dict__[name] = self.lookup(name, len(self.statements))
        return self.module.__dict__[name]

    def attribute(self, name: str) -> object:
        try:
            return self.resolve(name)
        except KeyError:
            if "__path__" in self.module.__dict__ and not name.startswith("__"):
                module = self.importer.find(f"{self.module.__name__}.{name}")
                if module is not None:
                    return module
            raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}") from None

    def lookup(self, name: str, before: int) -> object:
        """Returns the value that the statements before an index leave in a name, or raises `KeyError`."""
        is_private = name.startswith("__") or name in vars(builtins)
        stars = set() if is_private else self.definitions.get("*", set())
        for index in sorted(self.definitions.get(name, set()) | stars, reverse=True):
            if index >= before or self.statements[index].is_running:
                continue
            if index in stars:
                found = self.from_star(index, name)
            else:
                found = self.run(index)
            if name in found:
                return found[name]
        raise KeyError(name)

    def from_star(self, index: int, name: str) -> dict[str, Any]:
        """Takes one name from `from module import *`. A module that is not installed has none."""
        statement = self.statements[index]
        if not isinstance(statement.node, ast.ImportFrom):
            return self.run(index)
        statement.is_running = True
        try:
            package, level = statement.node.module or "", statement.node.level
            module = self.importer.import_statement(package, self.module.__dict__, None, ["*"], level)
            is_exported = name in getattr(module, "__all__", [name.lstrip("_")])
            return {name: getattr(module, name)} if is_exported and self.is_reached(index) else {}
        except (ModuleNotFoundError, AttributeError):
            return {}
        finally:
            statement.is_running = False

    def is_reached(self, index: int) -> bool:
        for test, wanted in self.statements[index].branches:
            if test not in self.tests:
                self.tests[test] = bool(self.evaluate(test, Locals(self, index)))
            if self.tests[test] != wanted:
                return False
        return True

    def run(self, index: int) -> dict[str, Any]:
        """Runs a statement once, and returns the names that it set."""
        statement, names = self.statements[index], Locals(self, index)
        if statement.outcome is None:
            statement.is_running, earlier = True, dict(self.module.__dict__)
            self.importer.used.setdefault(self.module.__name__, self)
            RUNNING.append(self.importer)
            try:
                if self.is_reached(index):
                    self.execute(statement.node, names)
                    assigned = {name for effect, name in self.by_calls[index] if effect == "assigns"}
                    names.update({name: it for name, it in self.module.__dict__.items() if name in assigned})
                statement.outcome = dict(names)
            except Unavailable as error:
                statement.outcome = error
            except (Exception, SystemExit) as error:
                place = f"{self.path}:{statement.node.lineno}"
                statement.outcome = (
                    UnavailableWithoutTorch(f"{place}: {error}")
                    if isinstance(error, NeedsTorch)
                    else Unavailable(f"{place}: {type(error).__name__}: {error}")
                )
            RUNNING.pop()
            statement.is_running = False
            # A later statement may set these again, so `resolve` decides which value is the global one.
            for name in names:
                self.module.__dict__.pop(name, None)
            self.module.__dict__.update({name: earlier[name] for name in names if name in earlier})
        if isinstance(statement.outcome, Unavailable):
            raise statement.outcome
        return statement.outcome

    def evaluate(self, node: ast.expr, names: Locals) -> Any:  # noqa: ANN401
        return eval(compile(ast.Expression(node), str(self.path), "eval"), self.module.__dict__, names)

    def execute(self, node: ast.stmt, names: Locals) -> None:
        if not isinstance(node, ast.FunctionDef):
            self.execute_plainly(node, names)
            return
        decorators, node.decorator_list = node.decorator_list, []
        self.execute_plainly(node, names)
        for decorator in reversed(decorators):
            try:
                names[node.name] = self.evaluate(decorator, names)(names[node.name])
            except Exception as error:
                # A decorator around a kernel only launches it, and the tuner does that by itself.
                self.importer.skipped.setdefault(node.name, []).append(
                    f"@{ast.unparse(decorator)[:40]}: {error}"
                )

    def execute_plainly(self, node: ast.stmt, names: Locals) -> None:
        def attempt(defers_annotations: bool) -> None:
            flags = __future__.annotations.compiler_flag if defers_annotations else 0
            code = compile(ast.Module([node], []), str(self.path), "exec", flags, dont_inherit=True)
            exec(code, self.module.__dict__, names)

        try:
            attempt(self.defers_annotations)
        except Exception:
            # An annotation such as `torch.Tensor` need not be evaluated.
            if self.defers_annotations or not isinstance(
                node, (ast.FunctionDef, ast.ClassDef, ast.AnnAssign)
            ):
                raise
            attempt(defers_annotations=True)


class Importer:
    """The modules that one kernel sees."""

    def __init__(self, folders: list[Path], stand_ins: dict[str, ModuleType]) -> None:
        self.folders, self.stand_ins = folders, stand_ins
        self.sources: dict[str, Source] = {}
        # The modules of which some statement has run.
        self.used: dict[str, Source] = {}
        # The files of data that those statements read.
        self.data: set[Path] = set()
        # For the name of a function, each of its decorators that failed.
        self.skipped: dict[str, list[str]] = {}

    def add(self, name: str, path: Path | None, folders: list[str] | None = None) -> ModuleType:
        source = self.sources[name] = Source(self, name, path, folders)
        # `dataclasses` looks for a class's module there.
        sys.modules.setdefault(name, source.module)
        source.extend_search_path()
        return source.module

    def find(self, name: str) -> ModuleType | None:
        parent, _, own = name.rpartition(".")
        if name in self.sources:
            return self.sources[name].module
        if name.partition(".")[0] in self.stand_ins:
            return self.stand_ins.get(name)
        if name.partition(".")[0] in ORDINARY:
            return importlib.import_module(name)
        if parent:
            spec = PathFinder.find_spec(own, getattr(self.find(parent), "__path__", []))
        else:
            # The interpreter's own finders know of packages that are installed as editable.
            spec = PathFinder.find_spec(name, [*map(str, self.folders), *sys.path])
            spec = spec or (importlib.util.find_spec(name) if name not in sys.modules else None)
        if spec is None or not (spec.origin or ".py").endswith(".py"):
            return None
        # The list of a namespace package would search again by its last name alone, so its folders are copied as they are.
        folders = spec.submodule_search_locations
        folders = None if folders is None else list(getattr(folders, "_path", folders))
        return self.add(name, Path(spec.origin) if spec.origin else None, folders)

    def import_statement(
        self,
        name: str,
        scope: dict[str, Any] | None = None,
        _locals: object = None,
        wanted: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Takes the place of `__import__`."""
        name = importlib.util.resolve_name("." * level + name, (scope or {}).get("__package__"))
        if name.partition(".")[0] in ORDINARY:
            return __import__(name, fromlist=wanted or ())
        module = self.find(name)
        if module is None:
            raise ModuleNotFoundError(f"there is no Python file for the module `{name}`", name=name)
        return module if wanted else self.find(name.partition(".")[0]) or module
