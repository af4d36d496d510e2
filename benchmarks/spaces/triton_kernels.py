"""The Triton kernels whose spaces are recorded. Their inputs are f16, and their outputs f32."""

import triton
import triton.language as tl


@triton.jit
def split_product(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Adds `a @ b` to `out`. The grid's third axis splits the sums, and all sizes are multiples of the blocks."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    cols = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(tl.program_id(2), k // BLOCK_K, tl.num_programs(2)):
        terms = step * BLOCK_K + tl.arange(0, BLOCK_K)
        total = tl.dot(tl.load(a + rows * k + terms[None, :]), tl.load(b + terms[:, None] * n + cols), total)
    tl.atomic_add(out + rows * n + cols, total, sem="relaxed")


@triton.jit
def column_sums(
    out: tl.tensor, x: tl.tensor, rows: tl.tensor, cols: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr
) -> None:
    """Adds each column's sum to `out`. The grid's second axis splits the rows."""
    across = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    total = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for top in range(tl.program_id(1) * HEIGHT, rows, tl.num_programs(1) * HEIGHT):
        down = top + tl.arange(0, HEIGHT)[:, None]
        total += tl.load(x + down * cols + across[None, :], (down < rows) & (across[None, :] < cols), 0.0)
    tl.atomic_add(out + across, tl.sum(total, 0), across < cols, sem="relaxed")


@triton.jit
def log_sum_exp(
    out: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Computes the logarithm of each row's sum of exponentials, with a running maximum."""
    down = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)
    top, total = tl.full((HEIGHT,), -1e30, tl.float32), tl.zeros((HEIGHT,), tl.float32)
    for left in tl.range(0, cols, WIDTH, num_stages=STAGES):
        across = left + tl.arange(0, WIDTH)[None, :]
        is_inside = (down[:, None] < rows) & (across < cols)
        values = tl.load(x + down[:, None] * cols + across, is_inside, float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(values, 1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(values - new_top[:, None]), 1)
        top = new_top
    tl.store(out + down, top + tl.log(total), down < rows)
