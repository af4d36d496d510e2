"""Compiles one plan of a kernel, and reports how Triton's launcher would call it."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import pretune_machine
import triton
import triton.language as tl
from pretune_kernel import Kernel
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError
from triton.runtime.jit import KernelParam

# Triton's name for each of pretune's types.
TYPES = {
    "F64": "fp64", "F32": "fp32", "F16": "fp16", "Bf16": "bf16", "F8E4m3": "fp8e4nv", "F8E5m2": "fp8e5",
    "I64": "i64", "I32": "i32", "I16": "i16", "I8": "i8",
    "U64": "u64", "U32": "u32", "U16": "u16", "U8": "u8", "Usize": "u64", None: "u1",
}  # fmt: skip

# The tuner has its own cache. Triton's key would hash the whole of its library, which takes a second in each process.
triton.compiler.compiler.get_cache_key = lambda *_, **__: ""


def constant(argument: dict[str, Any], param: KernelParam) -> object:
    if argument["kind"] == "Type":
        return tl.str_to_ty(TYPES[argument["of"]], None)
    value = param.default if argument["kind"] == "Default" else argument.get("value")
    return (
        getattr(tl, value.removeprefix("tl."))
        if isinstance(value, str) and value.startswith("tl.")
        else value
    )


def source(kernel: Kernel, arguments: list[dict[str, Any]]) -> ASTSource:
    """Specialises the kernel as Triton's launcher does for such arguments."""
    function = kernel.function
    backend = function.create_binder()[3]
    signature, constants, attributes = {}, {}, {}
    for index, (param, argument) in enumerate(zip(function.params, arguments, strict=True)):
        if argument["kind"] == "Pointer":
            signature[param.name] = ("*k" if param.is_const else "*") + TYPES[argument["of"]]
        elif argument["kind"] == "Scalar":
            signature[param.name] = TYPES[argument["of"]]
        elif argument["kind"] == "Descriptor":
            signature[param.name] = f"tensordesc<{TYPES[argument['of']]}{argument['tile']}>"
        else:
            signature[param.name], constants[(index,)] = "constexpr", constant(argument, param)
        if argument.get("is_divisible"):
            attributes[(index,)] = backend.parse_attr("D")
    return function.ASTSource(function, signature, constants, attributes)


def explain(error: BaseException, kernel: Kernel, printed: str) -> str:
    """Returns one line about a failure, for which Triton may have printed pages of IR."""
    place = ""
    while True:
        if isinstance(error, CompilationError) and error.src and hasattr(error.node, "lineno"):
            place = kernel.place_of(error.src, error.node.lineno) or place
        if error.__cause__ is None:
            break
        error = error.__cause__
    message = str(getattr(error, "error_message", None) or f"{type(error).__name__}: {error}")
    from_tool = re.search(r"(?:error|fatal) *: *(.+)", f"{printed}\n{message}")
    if not place and from_tool:
        message = from_tool[1]
    causes = [
        it for it in kernel.importer.skipped.get("", []) if it.split("`")[1].rpartition(".")[2] in message
    ]
    return " ".join([place + message[:400], *causes[:1]])


def build(kernel: Kernel, plan: dict[str, Any], image: str, output: Path) -> dict[str, Any]:
    """Writes the kernel's `cubin` or its `ptx` to a file."""
    target, start = pretune_machine.activate(kernel.arch), os.fstat(2).st_size
    options = {"debug": kernel.function.debug} | {
        name: None if value == "None" else value for name, value in plan["options"].items()
    }
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        triton.knobs.cache.dir = folder
        try:
            compiled = triton.compile(source(kernel, plan["arguments"]), target=target, options=options)
        except Exception as error:
            printed = os.pread(2, 1 << 16, start).decode(errors="replace")
            raise RuntimeError(explain(error, kernel, printed)) from error
        ptx, content = compiled.asm["ptx"], compiled.asm[image]
    output.write_bytes(content.encode() if isinstance(content, str) else content)

    metadata = compiled.metadata
    return {
        "symbol": metadata.name,
        # What precedes the kernel's body has the version of PTX and the real parameters.
        "declaration": ptx[: ptx.index(")", ptx.index(f".entry {metadata.name}")) + 1],
        "warps": metadata.num_warps,
        "blocks": metadata.num_ctas,
        "shared_bytes": metadata.shared,
        "cooperative": metadata.launch_cooperative_grid,
        "scratch_bytes": metadata.global_scratch_size,
        "scratch_alignment": metadata.global_scratch_align,
        "profile_bytes": metadata.profile_scratch_size,
        "descriptors": getattr(metadata, "tensordesc_meta", None) or [],
        "files": kernel.files(),
    }
