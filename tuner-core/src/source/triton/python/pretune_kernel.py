"""Finds a kernel in its file, loads what it uses, and describes it to the tuner."""

import ast
import dataclasses
import hashlib
import inspect
import json
import sys
import textwrap
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import pretune_heuristics
import pretune_machine
import pretune_usage
from pretune_modules import Builtins, Importer
from pretune_statements import Unavailable
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.nvidia.compiler import CUDAOptions
from triton.runtime.autotuner import Autotuner, Config, Heuristics
from triton.runtime.jit import JITCallable, JITFunction, KernelParam

# These would change the target or the calling convention, or name files that the tuner does not track.
FIXED_OPTIONS = {"arch", "backend_name", "warp_size", "instrumentation_mode", "ir_override", "extern_libs"}

# The types of annotations that pretune spells differently.
SCALAR_TYPES = {"fp16": "f16", "fp32": "f32", "fp64": "f64", "u1": "bool", "i1": "bool"}


def package_root(file: Path) -> Path:
    """Returns the folder from which a file would be imported."""
    for folder in sorted(map(Path, sys.path), key=lambda it: -len(it.parts)):
        if folder.name in ("site-packages", "dist-packages") and folder in file.parents:
            return folder
    packages = [folder for folder in file.parents if (folder / "__init__.py").is_file()]
    return packages[-1].parent if packages else file.parent


def unwrap(value: object) -> list[Any]:
    """Returns a function's decorators from the outside in, followed by the function itself."""
    layers = [value]
    while not isinstance(layers[-1], JITCallable) and len(layers) < 32:
        attributes = getattr(layers[-1], "__dict__", {})
        inner = attributes.get("fn") or attributes.get("__wrapped__")
        if inner is None:
            break
        layers.append(inner)
    return layers


class Kernel:
    def __init__(
        self, file: str, package: str | None, include: list[str], entry: str | None, arch: int
    ) -> None:
        self.arch = arch
        self.importer = Importer([Path(it) for it in include], pretune_machine.torch_modules(arch))
        if package is None:
            self.path = Path(file)
            root = package_root(self.path)
            self.importer.folders[:0] = [self.path.parent, root]
            name = ".".join(self.path.with_suffix("").relative_to(root).parts)
        else:
            folders = getattr(self.importer.find(package), "__path__", None)
            if not folders:
                raise Unavailable(f"the package `{package}` is not installed for {sys.executable}")
            self.path = Path(folders[0], file)
            name = ".".join([package, *Path(file).with_suffix("").parts])
        if not self.path.is_file():
            raise Unavailable(f"there is no file {self.path}")
        if self.path.stem == "__init__":
            name = name.removesuffix(".__init__")
            self.importer.add(name, self.path, [str(self.path.parent)])
        else:
            self.importer.add(name, self.path)
        self.source = self.importer.sources[name]
        self.layers = self.find(entry or self.only_kernel())
        self.function: JITFunction = self.layers[-1]
        # The kernel and its helpers, by the text that Triton's errors quote.
        self.jitted: dict[str, JITCallable] = {}
        self.load_value(self.function, set())
        for param in self.function.params:
            self.load_value(param.default, set())

    def kernel_names(self) -> list[str]:
        """Lists the functions that seem to be kernels: those under `jit` that no other such function names."""
        functions = [it.node for it in self.source.statements if isinstance(it.node, ast.FunctionDef)]
        jitted = [it for it in functions if any("jit" in ast.unparse(above) for above in it.decorator_list)]
        called = {node.id for it in jitted for node in ast.walk(it) if isinstance(node, ast.Name)}
        return list(dict.fromkeys(it.name for it in jitted if it.name not in called))

    def only_kernel(self) -> str:
        names = self.kernel_names()
        if len(names) != 1:
            raise Unavailable(
                f"choose one of `{'`, `'.join(names)}`" if names else "no function is under `@triton.jit`"
            )
        return names[0]

    def find(self, entry: str) -> list[Any]:
        names = self.kernel_names()
        try:
            layers = unwrap(self.source.resolve(entry))
        except KeyError:
            known = f"; its kernels are `{'`, `'.join(names)}`" if names else ""
            raise Unavailable(f"{self.path} defines no `{entry}`{known}") from None
        if not isinstance(layers[-1], JITFunction):
            raise Unavailable(
                "; ".join([f"`{entry}` is not under `@triton.jit`", *self.importer.skipped.get(entry, [])])
            )
        return layers

    def load_globals(self, function: FunctionType, seen: set[int]) -> None:
        """Defines each global that a function names, since Triton reads those straight from the module."""
        names = function.__globals__.get("__builtins__")
        if not isinstance(names, Builtins):
            return
        code = function.__code__
        for cell in function.__closure__ or ():
            self.load_value(cell.cell_contents, seen)
        if code.co_name == "<lambda>":
            return

        def load(node: ast.AST) -> object:
            if isinstance(node, ast.Attribute):
                owner = load(node.value)
                return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
            if isinstance(node, ast.Name) and node.id not in code.co_varnames:
                try:
                    return names.source.resolve(node.id)
                except KeyError:
                    pass
            return None

        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))):
            try:
                self.load_value(load(node), seen)
            except Unavailable as error:
                # The name may be in a branch that is never compiled. If not, this explains Triton's error.
                self.importer.skipped.setdefault("", []).append(f"`{ast.unparse(node)}`: {error}")

    def load_value(self, value: object, seen: set[int]) -> None:
        """Loads the globals of a function, or of the functions that a class or a constexpr holds."""
        if id(value) in seen or isinstance(value, ModuleType):
            return
        seen.add(id(value))
        inner = unwrap(value)[-1]
        if isinstance(inner, JITCallable):
            if inner.fn.__module__ in self.importer.sources:
                self.jitted[inner.src] = inner
            inner = inner.fn
        if isinstance(inner, FunctionType):
            self.load_globals(inner, seen)
        elif isinstance(inner, type) and inner.__module__ in self.importer.sources:
            for member in list(vars(inner).values()):
                self.load_value(getattr(member, "__func__", member), seen)
        elif type(inner).__name__ == "constexpr":
            self.load_value(inner.value, seen)

    def place_of(self, text: str, line: int) -> str | None:
        """Returns the file and line of a line of a function, which Triton counts from `def`, unless the function is Triton's."""
        function = self.jitted.get(text)
        if function is None:
            return None
        lines = text.splitlines()
        start = function.starting_line_number + len(function.raw_src) - len(lines)
        file = Path(function.fn.__code__.co_filename).name
        return f"{file}, line {start + line - 1}, at `{lines[line - 1].strip()}`: "

    def files(self) -> list[dict[str, Any]]:
        """Lists the kernel's file, every other file of which some statement has run, and the data that those read."""
        others = [it for _, it in sorted(self.importer.used.items()) if it.path and it.path != self.path]
        files = [(it.path or self.path, it.digest) for it in [self.source, *others]]
        files += [(it, hashlib.sha256(it.read_bytes()).hexdigest()) for it in sorted(self.importer.data)]
        own = [it for it in self.importer.folders if it.name not in ("site-packages", "dist-packages")]
        return [
            {"path": str(path), "digest": digest, "is_installed": not any(it in path.parents for it in own)}
            for path, digest in files
        ]

    def describe(self) -> dict[str, Any]:
        tuners = [it for it in self.layers if isinstance(it, Autotuner)]
        options = [it.name for it in dataclasses.fields(CUDAOptions) if it.name not in FIXED_OPTIONS]
        names = [*self.function.arg_names, *options]
        functions = [item for it in self.layers if isinstance(it, Heuristics) for item in it.values.items()]
        kernel = {
            "params": [describe_param(param) for param in self.function.params],
            "heuristics": {name: pretune_heuristics.trace(function, names) for name, function in functions},
            "configs": [describe_config(config) for tuner in tuners for config in tuner.configs],
            "key": [name for tuner in tuners for name in tuner.keys],
            "reset_to_zero": [name for tuner in tuners for name in tuner.reset_to_zero],
            "prunes": any(tuner.early_config_prune for tuner in tuners),
            "skipped": self.importer.skipped.get(self.function.__name__, []),
            "options": options,
        }
        return {
            "entry": self.function.__name__,
            "kernel": kernel,
            "code": self.code_digest(),
            "usage": pretune_usage.guess(self.function.src, self.function.arg_names),
            "files": self.files(),
        }

    def code_digest(self) -> str:
        """Returns Triton's own hash of the code, which also changes when an environment variable selects other code."""
        return json.dumps([self.function.cache_key, get_cache_invalidating_env_vars()], sort_keys=True)


def describe_param(param: KernelParam) -> dict[str, Any]:
    of = param.annotation_type if not param.is_constexpr and not param.annotation.startswith("*") else ""
    try:
        default = pretune_heuristics.literal(param.default) if param.has_default else None
    except TypeError:
        default = None
    return {
        "name": param.name,
        "is_constexpr": param.is_constexpr,
        "of": SCALAR_TYPES.get(of, of) or None,
        "has_default": param.has_default,
        "default": default,
        "specialises": not param.do_not_specialize,
        "specialises_on_alignment": not param.do_not_specialize_on_alignment,
    }


def describe_config(config: Config) -> dict[str, Any]:
    """Returns the values of a `triton.Config` that a spec can hold."""
    values = {}
    for name, value in config.all_kwargs().items():
        try:
            plain = ast.literal_eval(pretune_heuristics.literal(value))
        except (TypeError, ValueError):
            continue
        values[name] = "None" if plain is None else plain
    return values


@cache
def load_once(location: str, arch: int) -> Kernel:
    return Kernel(**json.loads(location), arch=arch)


def load(location: dict[str, Any], arch: int) -> Kernel:
    pretune_machine.activate(arch)
    return load_once(json.dumps(location), arch)
