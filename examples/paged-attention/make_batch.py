"""Writes the lengths of a batch of sequences, and a page table that scatters them over the pool."""

import sys
from pathlib import Path

import numpy as np


def main(batch: int, context: int, mix: str, page: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    spread = random.random(batch)
    share = 1 - spread / 8 if mix == "even" else spread**6
    lengths = np.clip(context * share, 16, context)
    lengths[0] = context
    np.save(folder / "lengths.npy", lengths.astype(np.int32))
    np.save(folder / "page_table.npy", random.permutation(batch * -(-context // page)))


if __name__ == "__main__":
    _, batch, context, mix, page, folder = sys.argv
    main(int(batch), int(context), mix, int(page), Path(folder))
