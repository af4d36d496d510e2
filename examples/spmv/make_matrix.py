"""Writes a sparse matrix of about 15 entries a row, a vector, and their product."""

import sys
from pathlib import Path

import numpy as np

BAND = 15
LONGEST = 100_000


def main(matrix: str, rows: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    if matrix == "banded":
        counts = np.full(rows, BAND)
        cols = (np.arange(rows)[:, None] + np.arange(BAND) - BAND // 2).ravel() % rows
    else:
        counts = np.minimum(4 * (1 + random.pareto(1.3, rows)), LONGEST).astype(int)
        cols = random.integers(rows, size=counts.sum())
    values = random.random(len(cols), dtype=np.float32)
    x = random.random(rows, dtype=np.float32)
    row_starts = np.concatenate([[0], np.cumsum(counts)])

    np.save(folder / "row_starts.npy", row_starts.astype(np.int32))
    np.save(folder / "cols.npy", cols.astype(np.int32))
    np.save(folder / "values.npy", values)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.expected.npy", np.add.reduceat(values.astype(float) * x[cols], row_starts[:-1]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
