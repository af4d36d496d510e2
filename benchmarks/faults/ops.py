"""The ops of the benchmark, with the right and the faulty variants of each. The `.cu` files explain them."""

import json
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Buffer:
    name: str
    of: str
    len: str
    access: str = "Read"


@dataclass(frozen=True)
class Op:
    """A kernel takes the buffers, then the key's sizes, then the scalars."""

    file: str
    entry: str
    key: list[str]
    shapes: list[list[int]]
    buffers: list[Buffer]
    scalars: dict[str, float]
    right: list[str]
    wrong_anywhere: list[str]
    # For a variant that is right on some keys, others on which it is wrong.
    wrong_on: dict[str, list[list[int]]]
    wrong_if_misaligned: bool = False
    block: tuple[int, ...] = (256,)
    grid: tuple[str, ...] = ("rows",)

    def faulty(self) -> list[str]:
        return [*self.wrong_anywhere, *self.wrong_on, *["assumes_alignment"] * self.wrong_if_misaligned]

    def spec(self, variant: str) -> str:
        """The variant competes with the plain kernel, which is the default and the reference."""
        args = [
            *(
                f'Buffer(name: "{b.name}", of: {b.of}, len: "{b.len}", access: {b.access})'
                for b in self.buffers
            ),
            *(f'Scalar(name: "{size}", of: I32, value: "{size}")' for size in self.key),
            *(f'Scalar(name: "{name}", of: F32, sample: {value})' for name, value in self.scalars.items()),
        ]
        file = json.dumps(str(HERE / self.file))
        plain = f'Cuda(file: {file}, entry: "plain_{self.entry}", block: [256], grid: [1])'
        return f"""Op(name: "{self.entry}", key: {json.dumps(self.key)}, shapes: List({self.shapes}),
            args: [{", ".join(args)}], reference: {plain},
            sources: [{plain}, Cuda(file: {file}, entry: "{self.entry}", params: {{"VARIANT": ["{variant}"]}},
                block: {list(self.block)}, grid: {json.dumps(self.grid)})])"""


ROWS, SHAPES = ["rows", "cols"], [[8, 512], [32, 1024]]
SQUARES = [[96, 96], [256, 256]]
TAILS = [[16, 1000], [9, 640], [20, 2049]]
EDGES = [[150, 150], [128, 200], [100, 256]]
K_TAILS = [[48, 100, 100], [32, 64, 72]]
MATRIX = Buffer("x", "F32", "rows * cols")
ONE_A_ROW = [Buffer("out", "F32", "rows", "Write"), MATRIX]
SAME_SIZE = [Buffer("out", "F32", "rows * cols", "Write"), MATRIX]

OPS = [
    Op(
        "reduction.cu",
        "row_sum",
        ROWS,
        SHAPES,
        ONE_A_ROW,
        scalars={"scale": 1.0},
        right=["usual", "shared_tree", "shared_atomics", "vector_loads", "compensated"],
        wrong_anywhere=[
            "reads_idle_warps",
            "uncleared_total",
            "missing_barrier",
            "masks_by_product",
            "ignores_scale",
            "half_partials",
        ],
        wrong_on={"drops_tail": TAILS},
        wrong_if_misaligned=True,
    ),
    Op(
        "reduction.cu",
        "row_max",
        ROWS,
        SHAPES,
        ONE_A_ROW,
        scalars={},
        right=["usual"],
        wrong_anywhere=["starts_at_zero", "skips_first", "skips_last"],
        wrong_on={},
    ),
    Op(
        "reduction.cu",
        "integer_sum",
        ROWS,
        SHAPES,
        [Buffer("out", "I64", "rows", "Write"), Buffer("x", "I32", "rows * cols")],
        scalars={},
        right=["usual"],
        wrong_anywhere=["short_total", "int_total"],
        wrong_on={},
    ),
    Op(
        "norm.cu",
        "rms_norm",
        ROWS,
        SHAPES,
        [
            Buffer("out", "F16", "rows * cols", "Write"),
            Buffer("x", "F16", "rows * cols"),
            Buffer("weight", "F16", "cols"),
        ],
        scalars={"epsilon": 1e-5},
        right=["usual", "fast_root", "paired_loads"],
        wrong_anywhere=[
            "omits_epsilon",
            "fixed_epsilon",
            "epsilon_after_root",
            "squares_in_half",
            "reads_idle_warps",
        ],
        wrong_on={"padded_mean": TAILS, "caches_short_rows": [[16, 1025], [16, 2048]]},
        wrong_if_misaligned=True,
    ),
    Op(
        "softmax.cu",
        "softmax",
        ROWS,
        SHAPES,
        SAME_SIZE,
        scalars={"temperature": 1.0},
        right=["usual", "fast_exponential", "base_two", "online"],
        wrong_anywhere=[
            "no_maximum",
            "maximum_from_zero",
            "maximum_of_a_sample",
            "forgets_to_rescale",
            "fixed_temperature",
        ],
        wrong_on={"counts_padding": TAILS},
    ),
    Op(
        "scan.cu",
        "scan",
        ROWS,
        SHAPES,
        SAME_SIZE,
        scalars={},
        right=["usual", "shuffles"],
        wrong_anywhere=["uncleared_carry", "uncleared_totals", "missing_barrier"],
        wrong_on={"drops_tail": TAILS, "stores_past_row": TAILS},
    ),
    Op(
        "transpose.cu",
        "transpose",
        ROWS,
        SQUARES,
        SAME_SIZE,
        scalars={},
        right=["usual", "swizzled"],
        wrong_anywhere=["missing_barrier"],
        wrong_on={
            "swapped_stride": [[128, 256], [192, 96]],
            "short_index": [[257, 257], [128, 768], [512, 512]],
            "unguarded_edges": EDGES,
        },
        wrong_if_misaligned=True,
        block=(32, 8),
        grid=("ceil_div(cols, 32)", "ceil_div(rows, 32)"),
    ),
    Op(
        "product.cu",
        "product",
        ["m", "n", "k"],
        [[32, 64, 64], [64, 128, 128]],
        [Buffer("c", "F32", "m * n", "ReadWrite"), Buffer("a", "F16", "m * k"), Buffer("b", "F16", "k * n")],
        scalars={"alpha": 1.0, "beta": 0.0},
        right=["usual", "backwards", "two_sums", "tensor_cores"],
        wrong_anywhere=["ignores_alpha", "ignores_beta", "half_sums", "missing_barrier"],
        wrong_on={
            "drops_tail": K_TAILS,
            "stale_edges": K_TAILS,
            "swapped_stride": [[48, 128, 64], [32, 64, 96]],
        },
        wrong_if_misaligned=True,
        block=(16, 16),
        grid=("ceil_div(n, 16)", "ceil_div(m, 16)"),
    ),
    Op(
        "stencil.cu",
        "diffuse",
        ROWS,
        SQUARES,
        SAME_SIZE,
        scalars={"rate": 0.2},
        right=["usual", "untiled"],
        wrong_anywhere=["unwritten_border", "masks_by_product", "missing_barrier", "fixed_rate"],
        wrong_on={"leaves_early": EDGES},
        block=(32, 8),
        grid=("ceil_div(cols, 32)", "ceil_div(rows, 8)"),
    ),
    Op(
        "attention.cu",
        "attend",
        ["heads", "length"],
        [[2, 256], [4, 512]],
        [
            Buffer("out", "F32", "heads * 64", "Write"),
            Buffer("q", "F32", "heads * 64"),
            Buffer("k", "F32", "heads * length * 64"),
            Buffer("v", "F32", "heads * length * 64"),
        ],
        scalars={"scale": 0.125},
        right=["usual", "fast_exponential", "scales_the_query"],
        wrong_anywhere=[
            "no_maximum",
            "fixed_scale",
            "uncleared_output",
            "missing_barrier",
        ],
        wrong_on={"unmasked_padding": [[3, 300], [4, 640]], "forgets_to_rescale": [[2, 512], [3, 300]]},
        grid=("heads",),
    ),
]
