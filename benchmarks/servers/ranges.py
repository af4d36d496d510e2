"""Compares tables that were tuned with `ranges` to tuning each size by itself, and to the default. It needs a GPU and PyTorch.

Run `tune`, build `benchmarks/ranges`, and run `time` on its library.
"""

import argparse
import ctypes
import json
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from deployed import Key, Table
from turns import Launch, in_turns

ROOT = Path(__file__).resolve().parents[2]
TABLES = ROOT / "benchmarks/ranges/tables"
# The `n` and `k` of the fused layers and the logits of Qwen3 0.6B, and then of 8B.
LAYERS = [(4096, 1024), (1024, 2048), (6144, 1024), (1024, 3072), (151936, 1024)]
LAYERS += [(6144, 4096), (4096, 4096), (24576, 4096), (4096, 12288), (151936, 4096)]
MOST_ROWS = 256
BATCHES, SHORTEST, LONGEST = [1, 16], 16, 8192
HEADS, KV_HEADS, HEAD_DIM, PAGE = 32, 8, 128, 16
# Each graph cycles through this many bytes of weights or of cached tokens, in at least this many launches.
POOL_BYTES, LEAST_LAUNCHES = 200 << 20, 2
# The launches of a graph for one size, given a table.
Launches = Callable[[Table], list[Launch]]


class AttentionKey(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_size_t) for name in ["batch", "context"]),
        ("mix", ctypes.c_int),
        *((name, ctypes.c_size_t) for name in ["heads", "kv_heads", "head_dim"]),
    ]


def sample(first: int, last: int, count: int, seed: int) -> list[int]:
    """Draws one size from each of `count` equal parts of a range."""
    draw, width = random.Random(seed), (last - first + 1) / count
    return [first + int((part + draw.random()) * width) for part in range(count)]


def rows_alone(layer: tuple[int, int]) -> list[int]:
    return sample(1, MOST_ROWS, 4, LAYERS.index(layer))


def lengths_alone(batch: int) -> list[int]:
    return sorted({*sample(SHORTEST, LONGEST, 12, batch), *sample(SHORTEST, LONGEST // 12, 8, batch)})


def specs() -> dict[str, str]:
    def product(name: str, shapes: list[list[int]], ranges: str = "") -> str:
        return f'Matmul(name: "{name}", of: Bf16, shapes: List({shapes}), {ranges})'

    def attention(name: str, sizes: list[tuple[int, int]], ranges: str = "") -> str:
        shapes = json.dumps([[*it, "even", HEADS, KV_HEADS, HEAD_DIM] for it in sizes])
        text = (ROOT / "examples/paged-attention/attention.ron").read_text()
        text = text.replace('File("traffic.csv"),', f"List({shapes}), {ranges}")
        text = text.replace('"attention"', f'"{name}"').replace('"PAGE": [16, 64]', f'"PAGE": [{PAGE}]')
        return re.sub(r'"(\w+\.(cu|py))"', r'"../../../examples/paged-attention/\1"', text)

    all_rows, all_lengths = (
        f'ranges: {{"m": [1, {MOST_ROWS}]}}',
        f'ranges: {{"context": {[SHORTEST, LONGEST]}}},',
    )
    return {
        "layers": product("layers", [[1, *it] for it in LAYERS], all_rows),
        "layers_alone": product("layers_alone", [[m, *it] for it in LAYERS for m in rows_alone(it)]),
        "attention": attention("attention", [(it, LONGEST) for it in BATCHES], all_lengths),
        "attention_alone": attention(
            "attention_alone", [(it, n) for it in BATCHES for n in lengths_alone(it)]
        ),
    }


def tune(command: str, family: str) -> None:
    TABLES.mkdir(exist_ok=True)
    for name in [family, f"{family}_alone"]:
        (TABLES / f"{name}.ron").write_text(specs()[name])
        flags = ["--time-per-key", "1"] if family == "layers" else []
        flags += ["--predict", "exact"] if name != family else []
        started = time.perf_counter()
        subprocess.run([command, "tune", str(TABLES / f"{name}.ron"), *flags], check=True)
        print(f"{name} took {time.perf_counter() - started:.1f} s", flush=True)


def products(
    weights: list[torch.Tensor], a: torch.Tensor, out: torch.Tensor, m: int, table: Table
) -> list[Launch]:
    return [table.launcher(Key(m, *b.shape), out, a, b) for b in weights]


def attentions(caches: torch.Tensor, batch: int, context: int) -> Launches:
    """Each launch reads other pages of the caches."""
    pages, stride = caches.shape[1], -(-context // PAGE)
    q, out = torch.randn(2, batch, HEADS, HEAD_DIM, dtype=torch.bfloat16)
    lengths = (context * (1 - torch.rand(batch) / 8)).clamp(min=SHORTEST).int()
    lengths[0] = context
    page_tables = torch.randperm(pages).int().split(batch * stride)[: min(pages // (batch * stride), 256)]
    key = AttentionKey(batch, context, 0, HEADS, KV_HEADS, HEAD_DIM)
    scalars = ctypes.c_int(stride), ctypes.c_float(HEAD_DIM**-0.5), ctypes.c_size_t(pages)
    return lambda table: [
        table.launcher(key, out, q, *caches, it, lengths, None, *scalars) for it in page_tables
    ]


def gain(launches: Launches, ours: Table, theirs: Table) -> float:
    """Among thousands of sizes, some read low by chance. So one that seems to lose is timed again, for longer."""
    sides = [launches(ours), launches(theirs)]
    times = in_turns(sides, 3)
    times = in_turns(sides, 21) if times[1] < 0.985 * times[0] else times
    return float(times[1] / times[0])


def summarise(title: str, gains: dict[tuple[int, ...], float]) -> None:
    ranked = sorted(gains, key=gains.__getitem__)
    print(
        f"{title}, {len(gains)} sizes: {statistics.geometric_mean(gains.values()):.4f} in geometric mean,",
        f"{gains[ranked[len(ranked) // 20]]:.3f} at the 5th percentile, {sum(it < 0.98 for it in gains.values())} under 0.98;",
        *(f"{gains[it]:.3f} at {it}" for it in ranked[:8]),
        flush=True,
    )


def time_layers(library: str) -> None:
    ours, alone = Table(library, "layers"), Table(library, "layers_alone")
    default = Table(library, "layers", runs_default=True)
    gains: dict[tuple[int, ...], float] = {}
    shares: dict[tuple[int, ...], float] = {}
    for n, k in LAYERS:
        weights = [
            torch.randn(n, k, dtype=torch.bfloat16)
            for _ in range(max(POOL_BYTES // (2 * n * k), LEAST_LAUNCHES))
        ]
        a, out = (torch.randn(MOST_ROWS, width, dtype=torch.bfloat16) for width in (k, n))
        for m in range(1, MOST_ROWS + 1):
            launches = partial(products, weights, a, out, m)
            gains[m, n, k] = gain(launches, ours, default)
            if m in rows_alone((n, k)):
                shares[m, n, k] = gain(launches, ours, alone)
        summarise(
            f"  {n} × {k} against the default", {key: it for key, it in gains.items() if key[1:] == (n, k)}
        )
    summarise("layers against the default", gains)
    summarise("layers against tuning each size", shares)


def time_attention(library: str) -> None:
    ours, alone = Table(library, "attention"), Table(library, "attention_alone")
    default = Table(library, "attention", runs_default=True)
    pages = LEAST_LAUNCHES * max(BATCHES) * LONGEST // PAGE
    caches = torch.randn(2, pages, KV_HEADS, PAGE, HEAD_DIM, dtype=torch.bfloat16)
    sizes = {(it, n): attentions(caches, it, n) for it in BATCHES for n in lengths_alone(it)}
    for title, theirs in [("the default", default), ("tuning each size", alone)]:
        summarise(f"attention against {title}", {size: gain(it, ours, theirs) for size, it in sizes.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["tune", "time"])
    parser.add_argument("family", choices=["layers", "attention"])
    parser.add_argument("--pretune", default="pretune", help="the command")
    parser.add_argument("--library", default=str(ROOT / "benchmarks/ranges/target/release/libranges.so"))
    args = parser.parse_args()
    if args.step == "tune":
        return tune(args.pretune, args.family)
    torch.set_default_device("cuda")
    print(torch.cuda.get_device_name())
    (time_layers if args.family == "layers" else time_attention)(args.library)


if __name__ == "__main__":
    main()
