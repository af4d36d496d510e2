"""Races pretune against Kernel Tuner on one kernel and space. It needs a GPU, CuPy and kernel_tuner.

Every run starts with empty caches, and its clock starts with its process. pretune's seeds run one after
another. Kernel Tuner uses one core and hardly any of the GPU, so its seeds run side by side.
"""

import argparse
import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
SIZE = 4096
SHARE = 0.95
VALUES = {
    "block_size_x": list(range(16, 257, 16)),
    "block_size_y": [1, 2, 4, 8, 16],
    "tile_size_x": [1, 2, 3, 4],
    "tile_size_y": [1, 2, 3, 4],
    "read_only": [0, 1],
    "use_padding": [0, 1],
    "use_shmem": [0, 1],
}


@dataclass
class Trial:
    seconds: float
    plan: dict[str, int]
    millis: float


@dataclass
class Run:
    trials: list[Trial]
    seconds: float

    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.millis)

    def time_to(self, millis: float) -> float:
        return next((trial.seconds for trial in self.trials if trial.millis <= millis), math.inf)


def plan_of(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in (pair.split("=") for pair in text.split())}


def cold_environment(folder: Path) -> dict[str, str]:
    caches = {name: str(folder / name) for name in ["CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "PRETUNE_CACHE"]}
    return {**os.environ, **caches}


def run_pretune(command: str, flags: list[str], folder: Path) -> Run:
    line = [command, "tune", str(HERE / "convolution.ron"), "-o", str(folder / "c.tuned.ron"), "-v", *flags]
    started, trials = time.time(), []
    with subprocess.Popen(
        line, env=cold_environment(folder), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        for text in process.stderr or []:
            if found := re.match(r"  \[.* s\] convolution (.*) on [^:]*: (?:([\d.]+) (µs|ms)$)?", text):
                millis = float(found[2] or math.inf) / (1000 if found[3] == "µs" else 1)
                trials.append(Trial(time.time() - started, plan_of(found[1]), millis))
    if process.returncode != 0:
        sys.exit(f"failed: {' '.join(line)}")
    return Run(trials, time.time() - started)


def kernel_tuner_main(job: dict[str, Any]) -> None:
    """Runs in a process of its own, and prints each trial as JSON."""
    import kernel_tuner
    import numpy as np

    random.seed(job["seed"])
    np.random.seed(job["seed"])
    data = np.random.default_rng(0)
    spec = (HERE / "convolution.ron").read_text()
    results, _ = kernel_tuner.tune_kernel(
        "convolution",
        (HERE / "convolution.cu").read_text(),
        (SIZE, SIZE),
        [
            np.zeros(SIZE**2, np.float32),
            data.random((SIZE + 14) ** 2, np.float32),
            np.int32(SIZE),
            np.int32(SIZE),
        ],
        job["values"],
        grid_div_x=["block_size_x", "tile_size_x"],
        grid_div_y=["block_size_y", "tile_size_y"],
        restrictions=re.findall(r'"(.*)"', spec.split("require: [")[1].split("]")[0]),
        cmem_args={"taps": data.random(225, np.float32)},
        lang="cupy",
        quiet=True,
        strategy=job["strategy"],
        strategy_options={"time_limit": job["seconds"], "max_fevals": 5000} if job["seconds"] else {},
    )
    print(json.dumps(results, default=str))


def start_kernel_tuner(job: dict[str, Any], folder: Path) -> subprocess.Popen[str]:
    line = [sys.executable, __file__, "--job", json.dumps(job)]
    return subprocess.Popen(line, env=cold_environment(folder), stdout=subprocess.PIPE, text=True)


def finish_kernel_tuner(process: subprocess.Popen[str], started: float) -> Run:
    trials: dict[str, Trial] = {}
    for result in json.loads(process.communicate()[0].splitlines()[-1]):
        plan = {name: result[name] for name in VALUES}
        seconds = datetime.fromisoformat(result["timestamp"]).timestamp() - started
        millis = result["time"] if isinstance(result.get("time"), float) else math.inf
        trials.setdefault(str(plan), Trial(seconds, plan, millis))
    ordered = sorted(trials.values(), key=lambda trial: trial.seconds)
    return Run(ordered, ordered[-1].seconds)


def report(name: str, runs: list[Run], best_millis: float) -> tuple[float, float]:
    """Prints a tool's runs, and gives its candidates a second and its median time to the target."""
    waits = [run.time_to(best_millis / SHARE) for run in runs]
    for seed, (run, wait) in enumerate(zip(runs, waits, strict=True)):
        tried, share = sum(trial.seconds <= wait for trial in run.trials), best_millis / run.best().millis
        print(
            f"{name}, seed {seed}: {len(run.trials)} candidates in {run.seconds:.1f} s reach {share:.3f}; "
            f"{SHARE} after {wait:.1f} s and {tried} candidates"
        )
    rate = sum(len(run.trials) for run in runs) / sum(run.seconds for run in runs)
    print(
        f"{name}: {rate:.2f} candidates a second, and a median of {statistics.median(waits):.1f} s",
        flush=True,
    )
    return rate, statistics.median(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretune", default="pretune", help="the command")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--our-seconds", default="30", help="the limit on each of pretune's runs")
    parser.add_argument("--seconds", type=int, default=300, help="the limit on each of Kernel Tuner's")
    parser.add_argument("--known", type=plan_of, help="the best plan of a longer search, as `show` prints it")
    parser.add_argument("--strategy", default="adaptive_tabu_greywolf", help="Kernel Tuner's")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return kernel_tuner_main(json.loads(args.job))

    with tempfile.TemporaryDirectory() as home:

        def folder() -> Path:
            return Path(tempfile.mkdtemp(dir=home))

        seeds = range(args.seeds)
        ours = [
            run_pretune(args.pretune, ["--time-per-key", args.our_seconds, "--seed", str(it)], folder())
            for it in seeds
        ]
        started, job = time.time(), {"values": VALUES, "strategy": args.strategy, "seconds": args.seconds}
        processes = [start_kernel_tuner({**job, "seed": seed}, folder()) for seed in seeds]
        theirs = [finish_kernel_tuner(process, started) for process in processes]

        # Each tool is judged on its own stopwatch. Our best plan, timed on both, links the two.
        our_best = min((run.best() for run in ours), key=lambda trial: trial.millis)
        once = {"strategy": "brute_force", "seconds": 0, "seed": 0}
        processes = [
            start_kernel_tuner({**once, "values": {name: [plan[name]] for name in VALUES}}, folder())
            for plan in [our_best.plan, args.known or our_best.plan]
        ]
        on_theirs, known = (finish_kernel_tuner(process, started).best().millis for process in processes)

    their_best = min(on_theirs, known, *(run.best().millis for run in theirs))
    print(f"Our best, {our_best.plan}, takes {our_best.millis:.3f} ms, or {on_theirs:.3f} by Kernel Tuner.")
    print(f"By Kernel Tuner, the best known takes {their_best:.3f} ms.")
    our_rate, our_wait = report("pretune", ours, our_best.millis * their_best / on_theirs)
    their_rate, their_wait = report("Kernel Tuner", theirs, their_best)
    print(
        f"{our_rate / their_rate:.1f} times the candidates a second, and {their_wait / our_wait:.1f} times sooner"
    )


if __name__ == "__main__":
    main()
