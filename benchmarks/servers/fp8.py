"""Compares the tables for FP8 with `torch._scaled_mm` and with cuBLASLt's first pick. It needs a GPU and PyTorch.

With block scales, neither baseline takes a single row, so both get four.
"""

import argparse
import csv
import statistics
from functools import partial

import torch
from deployed import Key, Table
from turns import Launch, in_turns

OPS = {"block": "matmul_fp8_block", "row": "matmul_fp8_row", "tensor": "matmul_fp8_tensor"}
ROWS = [1, 8, 32, 256, 2048]
# Each graph cycles through this many bytes of weights.
POOL_BYTES = 400 << 20
# Starting a graph takes a few microseconds, which this many launches share.
LEAST_LAUNCHES = 64


def copy_bandwidth() -> float:
    """Returns the bytes that a large copy reads and writes in a microsecond."""
    size = 1 << 30
    source, target = (torch.zeros(size // 4) for _ in range(2))
    # In a graph, `copy_` would go to the copy engine, which is slower than a kernel.
    return 2 * size / in_turns([[partial(torch.add, source, 0, out=target)] * 4])[0]


def scale_shapes(scales: str, m: int, n: int, k: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Returns the shapes as they lie in memory. PyTorch takes their transposes."""
    return {
        "block": ((k // 128, m), (n // 128, k // 128)),
        "row": ((1, m), (n, 1)),
        "tensor": ((1, 1), (1, 1)),
    }[scales]


def compare(scales: str, ours: Table, first_pick: Table, m: int, n: int, k: int) -> list[float]:
    """Returns our time, PyTorch's and the first pick's, after checking that the three outputs agree."""
    padded = -(-m // 4) * 4 if scales == "block" else m
    a, weights = (torch.randn(rows, k).to(torch.float8_e4m3fn) for rows in (padded, n))
    a_scale, b_scale = (torch.rand(shape) + 0.05 for shape in scale_shapes(scales, padded, n, k))
    own_scale = a_scale[:, :m].contiguous()
    pool = [(weights.clone(), b_scale.clone()) for _ in range(POOL_BYTES // (n * k))]
    pool *= -(-LEAST_LAUNCHES // len(pool))
    # Where a buffer lies can change a time by a few percent, so all sides share them.
    out = torch.empty(padded, n, dtype=torch.bfloat16)
    in_torch = partial(torch._scaled_mm, out_dtype=torch.bfloat16, out=out)
    sides: list[list[Launch]] = [
        [ours.launcher(Key(m, n, k), out, a, b, own_scale, scale) for b, scale in pool],
        [partial(in_torch, a, b.T, a_scale.T, scale.T) for b, scale in pool],
        [first_pick.launcher(Key(padded, n, k), out, a, b, a_scale, scale) for b, scale in pool],
    ]
    outputs = []
    for side in sides:
        out.zero_()
        side[0]()
        outputs.append(out[:m].float())
    for other in outputs[1:]:
        error = (outputs[0] - other).norm() / other.norm()
        if not error < 0.01:
            raise SystemExit(f"the outputs of {m} × {n} × {k} differ by {error}")
    return in_turns(sides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the shared library that `cargo build --release -p fp8` makes")
    parser.add_argument("shapes", help="a CSV file with the columns `n` and `k`")
    args = parser.parse_args()
    with open(args.shapes) as file:
        layers = sorted(
            {(int(row["n"]), int(row["k"])) for row in csv.DictReader(file)}, key=lambda it: it[0] * it[1]
        )
    torch.set_default_device("cuda")
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()} copies at {bandwidth / 1e3:.0f} GB/s.")
    for scales, op in OPS.items():
        tables = Table(args.library, op), Table(args.library, op, runs_default=True)
        for m in ROWS:
            times = [compare(scales, *tables, m, n, k) for n, k in layers]
            for (n, k), (ours, in_torch, first_pick) in zip(layers, times, strict=True):
                print(
                    f"{scales:6} {m:4} × {n:5} × {k:5}: {ours:6.2f} µs, PyTorch {in_torch:6.2f}, first pick {first_pick:6.2f};",
                    f"weights at {n * k / ours / bandwidth:.0%} of the copy",
                )
            for side, name in [(1, "PyTorch"), (2, "the first pick")]:
                gains = [it[side] / it[0] for it in times]
                print(
                    f"  gain over {name}: {statistics.geometric_mean(gains):.3f}, at least {min(gains):.3f}"
                )


if __name__ == "__main__":
    main()
