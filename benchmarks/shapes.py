"""Times `pretune tune` on the first of some shapes and on all of them, each with empty caches."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def with_shapes(spec: Path, shapes: Sequence[Sequence[int]]) -> str:
    """The text of a spec, with these shapes in place of its own."""
    listed = rf"\1shapes: List({json.dumps(shapes)}),\n\1"
    return re.sub(r"(?ms)^( *)shapes: .*?^\1(?=\w)", listed, spec.read_text())


def tune(command: str, spec: Path, shapes: list[list[int]], flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as home:
        copy = shutil.copytree(
            spec.parent, Path(home, "op"), ignore=shutil.ignore_patterns("*.tuned.*", ".*")
        )
        Path(copy, spec.name).write_text(with_shapes(spec, shapes))
        caches = {"PRETUNE_CACHE": f"{home}/pretune", "CUDA_CACHE_PATH": f"{home}/cuda"}
        started = time.perf_counter()
        line = [command, "tune", str(Path(copy, spec.name)), *flags]
        subprocess.run(line, env={**os.environ, **caches}, check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to pretune.")
    parser.add_argument("spec", type=Path, help="its key has two sizes")
    parser.add_argument("--pretune", default="pretune", help="the command")
    parser.add_argument("--sizes", default="2048,1024,3072,4096", help="the shapes are all pairs of these")
    args, flags = parser.parse_known_args()
    sizes = [int(size) for size in args.sizes.split(",")]
    shapes = [[first, second] for first in sizes for second in sizes]
    one, many = (tune(args.pretune, args.spec, listed, flags) for listed in [shapes[:1], shapes])
    print(
        f"{args.spec.name}: one shape {one:.1f} s, {len(shapes)} shapes {many:.1f} s, {many / one:.2f} times"
    )


if __name__ == "__main__":
    main()
