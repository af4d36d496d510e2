"""Times the listing of a T1 problem's candidates by Kernel Tuner and by pretune: the best of five each."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernel_tuner.searchspace import Searchspace

CARGO = ["cargo", "run", "--quiet", "--release"]


def main(problem: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        spec = f"{folder}/op.ron"
        subprocess.run(
            [*CARGO, "--bin", "pretune", "import", problem, "-o", spec], check=True, capture_output=True
        )
        printed = subprocess.check_output([*CARGO, "-p", "pretune-benchmarks", "--bin", "enumerate", spec])
    count, ours = int(printed.split()[0]), float(printed.split()[1])

    space = json.loads(problem.read_text())["ConfigurationSpace"]
    values = {parameter["Name"]: eval(parameter["Values"]) for parameter in space["TuningParameters"]}
    times = []
    for _ in range(5):
        conditions, started = (
            [condition["Expression"] for condition in space["Conditions"]],
            time.perf_counter(),
        )
        size = Searchspace(values, conditions, max_threads=1024).size
        times.append(time.perf_counter() - started)
    print(f"Kernel Tuner: {size} in {1e3 * min(times):.1f} ms")
    print(f"pretune: {count} in {1e3 * ours:.1f} ms, {min(times) / ours:.1f} times faster")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
