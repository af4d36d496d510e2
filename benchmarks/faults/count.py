"""Counts the faulty kernels that each way of checking catches, and the right ones that it blames.

It needs a GPU, CuPy and compute-sanitizer. A tuner has caught a kernel if its table would not run that on
the calls that go wrong.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ops import HERE, OPS, Op

SANITIZERS = ["memcheck", "racecheck", "initcheck", "synccheck"]


def run(*line: str | Path, folder: Path = HERE) -> str:
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, line))} failed in {folder}:\n{done.stdout}{done.stderr}")
    return done.stdout


def blamed_by_tuner(tuner: Path, op: Op, variant: str, folder: Path) -> bool:
    folder.mkdir(parents=True)
    (folder / "op.ron").write_text(op.spec(variant))
    with (folder / "tune.log").open("w") as log:
        subprocess.run([tuner, "tune", "op.ron", "-v"], cwd=folder, stdout=log, stderr=log, check=True)
    lines = map(json.loads, run(tuner, "show", "op.tuned.ron", "--json", folder=folder).splitlines())
    is_rejected = any(line["rejected"] for line in lines)
    results = (folder / "op.tuned.ron").read_text()

    def served(shapes: list[list[int]]) -> list[bool]:
        rows = [op.key, *([str(size) for size in shape] for shape in shapes)]
        (folder / "keys.csv").write_text("\n".join(map(",".join, rows)))
        answers = run(tuner, "explain", "op.tuned.ron", "--shapes", "keys.csv", "--json", folder=folder)
        return [json.loads(line)["plan"] == {"VARIANT": variant} for line in answers.splitlines()]

    if variant in op.right:
        untuned = [shape for shapes in op.wrong_on.values() for shape in shapes]
        return is_rejected or "restrictions:" in results or not all(served(op.shapes + untuned))
    if variant in op.wrong_on:
        return not any(served(op.wrong_on[variant]))
    if variant in op.wrong_anywhere:
        return is_rejected and not any(served(op.shapes))
    return "alignment(" in results


def blamed_by_allclose(op: Op) -> set[str]:
    return set(re.findall(r"^fails (\w+)", run(sys.executable, "allclose.py", op.entry), re.MULTILINE))


def blamed_by_sanitizer(op: Op, tool: str) -> set[str]:
    flags = [
        "--tool",
        tool,
        "--print-limit",
        "0",
        "--show-backtrace",
        "no",
        "--destroy-on-device-error",
        "kernel",
    ]
    report = run("compute-sanitizer", *flags, sys.executable, "allclose.py", op.entry)
    return set(re.findall(rf"\b{op.entry}__(\w+)", report))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tuners", nargs="*", type=Path, help="builds of pretune")
    parser.add_argument("--ops", nargs="+", default=[op.entry for op in OPS])
    parser.add_argument("--tuners-only", action="store_true", help="leave out allclose and the sanitizer")
    parser.add_argument("--jobs", type=int, default=2, help="how many tuners share the GPU")
    parser.add_argument("--keep", type=Path, help="a new folder for the specs and results")
    args = parser.parse_args()
    ops = [op for op in OPS if op.entry in args.ops]
    cases = [(op, variant) for op in ops for variant in op.right + op.faulty()]

    columns: dict[str, list[bool]] = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        for number, tuner in enumerate(args.tuners):
            home = Path(args.keep or scratch).resolve() / str(number)
            jobs = [
                pool.submit(blamed_by_tuner, tuner.resolve(), op, variant, home / op.entry / variant)
                for op, variant in cases
            ]
            columns[str(tuner)] = [job.result() for job in jobs]
    if not args.tuners_only:
        with ThreadPoolExecutor() as pool:
            blamed = {op.entry: pool.submit(blamed_by_allclose, op) for op in ops}
            columns["allclose"] = [variant in blamed[op.entry].result() for op, variant in cases]
            by_tool = {
                op.entry: [pool.submit(blamed_by_sanitizer, op, it) for it in SANITIZERS] for op in ops
            }
            columns["compute-sanitizer"] = [
                any(variant in job.result() for job in by_tool[op.entry]) for op, variant in cases
            ]

    is_faulty = [variant not in op.right for op, variant in cases]
    print(f"{'':34}", *columns, sep="  ")
    for row, (op, variant) in enumerate(cases):
        words = ["missed", "caught"] if is_faulty[row] else ["kept", "blamed"]
        cells = (f"{words[column[row]]:{len(name)}}" for name, column in columns.items())
        print(f"{op.entry + ' ' + variant:34}", *cells, sep="  ")
    for name, column in columns.items():
        caught = sum(blamed and faulty for blamed, faulty in zip(column, is_faulty, strict=True))
        right = len(cases) - sum(is_faulty)
        print(
            f"{name} catches {caught} of {sum(is_faulty)}, and blames {sum(column) - caught} of {right} right ones"
        )


if __name__ == "__main__":
    main()
