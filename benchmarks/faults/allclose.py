"""Checks one op's variants as other tuners do: one launch for each tuned key, on random data, and `allclose`.

It prints the variants that fail. Each kernel is named after its variant, so that a sanitizer's report is too.
"""

import os
import sys
from typing import Any

import cupy
import numpy as np
from ops import HERE, OPS, Op

TYPES = {"F32": np.float32, "F16": np.float16, "I32": np.int32, "I64": np.int64}
# pretune's own relative tolerances. The absolute one is this share of the mean magnitude.
TOLERANCES = {"F32": 1e-4, "F16": 2e-3, "I64": 0.0}


def kernel(op: Op, entry: str, variant: str) -> cupy.RawKernel:
    name = f"{entry}__{variant}"
    includes = (f"-I{HERE}", f"-I{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/include")
    options = ("-std=c++17", *includes, f"-DVARIANT={variant}", f"-D{entry}={name}")
    return cupy.RawKernel((HERE / op.file).read_text(), name, options=options)


def output(op: Op, shape: list[int], variant: str | None) -> np.ndarray[Any, Any]:
    """What a variant computes, or the plain kernel with none."""
    names = {**dict(zip(op.key, shape, strict=True)), "ceil_div": lambda a, b: -(-a // b)}
    random, buffers = np.random.default_rng(0), []
    for buffer in op.buffers:
        values = random.uniform(-1, 1, eval(buffer.len, names)) * (128 if buffer.of[0] == "I" else 1)
        buffers.append(cupy.asarray((values * (buffer.access != "Write")).astype(TYPES[buffer.of])))
    args = (*buffers, *map(np.int32, shape), *map(np.float32, op.scalars.values()))
    if variant is None:
        kernel(op, f"plain_{op.entry}", "usual")((1,), (256,), args)
    else:
        kernel(op, op.entry, variant)(tuple(eval(size, names) for size in op.grid), op.block, args)
    return np.array(buffers[0].get(), dtype=np.float64)


def main() -> None:
    op = next(op for op in OPS if op.entry == sys.argv[1])
    # Without CuPy's pool, a sanitizer sees the true bounds of each buffer.
    cupy.cuda.set_allocator(None)
    tolerance = TOLERANCES[op.buffers[0].of]
    for shape in op.shapes:
        expected = output(op, shape, None)
        for variant in op.right + op.faulty():
            got = output(op, shape, variant)
            if not np.allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean()):
                print("fails", variant)


if __name__ == "__main__":
    main()
