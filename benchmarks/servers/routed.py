"""Compares the table for Qwen3-30B-A3B's experts with SGLang's kernel at its best. It needs a GPU, PyTorch and sglang 0.5.5.

Both get the same routings, already sorted. SGLang's configuration is the best for each product by itself, of all those
with blocks of 16 rows.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import torch
import triton
from deployed import Key, Table
from layer import DOWN, EXPERTS, GATE_UP, ROUTINGS, TOP_K, Product, launcher, load_kernel, picks, weights
from turns import Launch, in_turns

TOKENS = [1, 16, 64]
CONFIGS = [
    {
        "BLOCK_SIZE_M": 16,
        "BLOCK_SIZE_N": n,
        "BLOCK_SIZE_K": k,
        "GROUP_SIZE_M": 1,
        "num_warps": 4,
        "num_stages": stages,
    }
    for n, k, stages in itertools.product([32, 64, 128], [64, 128, 256], [2, 3, 4, 5])
    if 2 * (16 + n) * k * (stages - 1) <= 227 * 1024
]


def ours(table: Table, product: Product, tokens: int, seed: int, in_fp8: bool) -> Launch:
    m, n, k = tokens * TOP_K, product.outputs, product.inputs
    counts = torch.bincount(picks(tokens, seed), minlength=EXPERTS).int().cuda()
    a, out = torch.randn(m, k, dtype=torch.bfloat16), torch.empty(m, n, dtype=torch.bfloat16)
    if not in_fp8:
        return table.launcher(Key(m, n, k), out, a, weights(product), counts)
    scales = torch.rand(k // 128, m), torch.rand(EXPERTS, n // 128, k // 128)
    of = torch.float8_e4m3fn
    return table.launcher(Key(m, n, k), out, a.to(of), weights(product, of), *scales, counts)


def theirs(kernel: triton.JITFunction, product: Product, tokens: int) -> list[Launch]:
    sides = [[launcher(kernel, product, tokens, config, seed) for seed in ROUTINGS] for config in CONFIGS]
    times = in_turns(sides)
    return sides[times.index(min(times))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the shared library that `cargo build --release -p fp8` makes")
    library = parser.parse_args().library
    torch.set_default_device("cuda")
    print(torch.cuda.get_device_name())
    tables = {False: Table(library, "experts_bf16"), True: Table(library, "experts_fp8")}
    with tempfile.TemporaryDirectory() as scratch:
        kernel = load_kernel(Path(scratch))
        for (name, product), tokens in itertools.product([("gate and up", GATE_UP), ("down", DOWN)], TOKENS):
            sides = [
                [ours(it, product, tokens, seed, in_fp8) for seed in ROUTINGS]
                for in_fp8, it in tables.items()
            ]
            bf16, fp8, sglang = in_turns([*sides, theirs(kernel, product, tokens)])
            print(
                f"{name:11} {tokens:2} tokens: {bf16:6.1f} against {sglang:6.1f} µs, {sglang / bf16:.3f}; in FP8 {fp8:6.1f} µs"
            )


if __name__ == "__main__":
    main()
