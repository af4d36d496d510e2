"""What a table costs: to select a plan from it, and to build it.

One table is imported from the made-up times of a tiled product, and so has a large tree but no guards.
The other has the plans and guards of `generated/`'s transpose.
"""

import argparse
import itertools
import math
import os
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

HOME = Path(__file__).resolve().parent
CRATE = HOME / "lookup"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HOME.parent / "target"))


def cargo(*args: object, folder: Path = HOME) -> None:
    line = ["cargo", "--quiet", *map(str, args)]
    subprocess.run(line, cwd=folder, env={**os.environ, "CARGO_TARGET_DIR": str(TARGET)}, check=True)


def import_table(keys: int) -> None:
    draw, shapes = random.Random(0), set[tuple[int, int, int]]()
    while len(shapes) < keys:
        m, n, k = (round(2 ** draw.uniform(least, most)) for least, most in [(0, 12), (2, 8), (2, 8)])
        shapes.add((m, 64 * n, 64 * k))
    times, results = CRATE / "tables/times.csv", CRATE / "tables/imported.tuned.ron"
    with times.open("w") as file:
        print("m,n,k,block_m,block_n,block_k,warps,stages,split_k,time_us", file=file)
        for (m, n, k), rows, cols, split in itertools.product(
            shapes, [16, 64, 128], [32, 64, 128, 256], [1, 4]
        ):
            waves = math.ceil(math.ceil(m / rows) * math.ceil(n / cols) * split / 132)
            micros = 2 * split + waves * k / split * (rows + cols) * 4e-5
            print(
                m,
                n,
                k,
                rows,
                cols,
                64,
                4,
                3,
                split,
                f"{micros * draw.uniform(1, 1.02):.2f}",
                sep=",",
                file=file,
            )
    results.unlink(missing_ok=True)
    line = [TARGET / "release/pretune", "import", times, "--key", "m,n,k", "-o", results]
    subprocess.run([str(word) for word in line], check=True, capture_output=True)


def inflate_table(keys: int) -> None:
    cargo("run", "--bin", "inflate", keys, CRATE / "tables/transpose.tuned.ron")


def lookups() -> None:
    import_table(1000)
    inflate_table(1000)
    cargo(
        "rustc", "--release", "--", f"--emit=asm={CRATE}/tables/lookup.s", "-Ccodegen-units=1", folder=CRATE
    )
    assembly = re.search(
        r"(?ms)^threads_of_a_constant_key:.*?ret.*?$", (CRATE / "tables/lookup.s").read_text()
    )
    print(
        re.sub(r"(?m)^\s*\..*\n", "", assembly[0]) if assembly else "The assembly was not found.", flush=True
    )
    cargo("run", "--release", folder=CRATE)


def debug_build() -> float:
    """The seconds from new results to a binary, with the dependencies built and nothing cached of the crate."""
    seconds = []
    for _ in range(3):
        cargo("clean", "--package", "lookup", folder=CRATE)
        started = time.perf_counter()
        cargo("build", folder=CRATE)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def builds(sizes: list[int]) -> None:
    import_table(10)
    inflate_table(10)
    least = debug_build()
    print(f"With 10 keys in each table, a debug build takes {least:.1f} s.")
    for name, make in [("imported", import_table), ("tuned", inflate_table)]:
        for keys in sizes:
            make(keys)
            print(f"{keys:>7} {name} keys add {debug_build() - least:.1f} s.", flush=True)
        make(10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["lookups", "builds"])
    parser.add_argument("--keys", type=int, nargs="+", default=[10_000, 100_000], help="for builds")
    args = parser.parse_args()
    (CRATE / "tables").mkdir(exist_ok=True)
    cargo("build", "--release", "--package", "pretune-tuner")
    if args.what == "lookups":
        lookups()
    else:
        builds(args.keys)


if __name__ == "__main__":
    main()
