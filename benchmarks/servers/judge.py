"""Judges the tuning of SGLang's experts for Qwen3-30B-A3B. It needs a GPU, PyTorch and sglang 0.5.5.

`layer` times `pretune experts`, and compares its file with SGLang's own and with an exhaustive search.
`autotune` races pretune against `triton.autotune` on the first product.

Every search starts with empty caches. All plans are then timed in turns through Triton's own launcher, in
graphs that cycle through several routings.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import triton
from layer import DOWN, GATE_UP, ROUTINGS, Config, Product, launcher, load_kernel, package_folder
from turns import Launch, in_turns

HERE = Path(__file__).resolve().parent
# These are the sizes and the space of first_product.ron.
RACED_TOKENS = [16, 1024]
HEIGHTS = [16, 32, 64, 128, 256]
OTHER_VALUES = [[32, 64, 128, 256], [64, 128, 256], [1, 32], [4, 8], [2, 3, 4, 5]]
Settings = dict[int, Config]


def run_pretune(words: list[str], folder: Path) -> float:
    """Runs a command with empty caches, and returns its seconds."""
    caches = {name: str(folder / name) for name in ["PRETUNE_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]}
    started = time.time()
    subprocess.run(words, env=os.environ | caches, check=True)
    return time.time() - started


def read_settings(file: Path) -> Settings:
    return {int(tokens): config for tokens, config in json.loads(file.read_text()).items()}


def compare(kernel: triton.JITFunction, products: list[Product], ours: Settings, theirs: Settings) -> float:
    """Prints both times for each of their sizes, and returns the geometric mean of our gains."""

    def step(tokens: int, config: Config, seed: int) -> Launch:
        launches = [launcher(kernel, product, tokens, config, seed) for product in products]
        return lambda: [launch() for launch in launches]

    gains = []
    for tokens in sorted(theirs.keys() & ours.keys()):
        sides = [[step(tokens, side[tokens], seed) for seed in ROUTINGS] for side in (ours, theirs)]
        our_micros, their_micros = in_turns(sides)
        gains.append(their_micros / our_micros)
        print(f"{tokens:5} tokens: {our_micros:7.1f} against {their_micros:7.1f} µs, {gains[-1]:.3f}")
    return statistics.geometric_mean(gains)


def judge_layer(command: str, exhaustive: str, home: Path) -> None:
    def tune(name: str, *flags: str) -> tuple[float, Path]:
        words = [command, "experts", str(HERE / "config.json"), "--server", "sglang", "-o", str(home / name)]
        return run_pretune([*words, *flags], home / name), next(home.glob(f"{name}/configs/*/*.json"))

    kernel, (seconds, file) = load_kernel(home), tune("guided")
    ours, shipped = read_settings(file), max(package_folder().glob(f"configs/*/{file.name}"))
    gain = compare(kernel, [GATE_UP, DOWN], ours, read_settings(shipped))
    print(
        f"Tuning took {seconds:.0f} s. The gain over SGLang's file for {shipped.parent.name} is {gain:.3f}."
    )
    if exhaustive:
        seconds, file = tune("exhaustive", "--tokens", exhaustive, "--", "--budget", "1920")
        gain = compare(kernel, [GATE_UP, DOWN], ours, read_settings(file))
        print(f"The gain over an exhaustive search of {seconds:.0f} s is {gain:.3f}.")


def autotune(kernel: triton.JITFunction, tokens: int) -> tuple[Config, int]:
    """Returns the autotuner's winner and the number of configurations. Each height needs its own routing tables."""
    timed = []
    for m in HEIGHTS:
        configs = [
            triton.Config({"BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k, "GROUP_SIZE_M": group}, warps, stages)
            for n, k, group, warps, stages in itertools.product(*OTHER_VALUES)
            if m * n < 256 * 32 * warps and 2 * (m + n) * k * stages <= 227 * 1024
        ]
        tuner = triton.autotune(configs, key=["num_valid_tokens"])(kernel)
        launcher(tuner, GATE_UP, tokens, {"BLOCK_SIZE_M": m}, seed=0)()
        timed += [
            (times[0], {"BLOCK_SIZE_M": m, **it.all_kwargs()}) for it, times in tuner.configs_timings.items()
        ]
    return min(timed, key=lambda it: it[0])[1], len(timed)


def race_autotune(command: str, budget: str, home: Path) -> None:
    results = str(home / "first_product.tuned.ron")
    words = [
        command,
        "tune",
        str(HERE / "first_product.ron"),
        "-o",
        results,
        "--budget",
        budget,
        "--predict",
        "exact",
    ]
    our_seconds = run_pretune(words, home)
    rows = map(json.loads, subprocess.check_output([command, "show", results, "--json"]).splitlines())
    ours = {row["key"]["tokens"]: {k: v for k, v in row["plan"].items() if k != "route"} for row in rows}

    os.environ["TRITON_CACHE_DIR"] = str(home / "autotune")
    kernel, theirs, started = load_kernel(home), {}, time.time()
    for tokens in RACED_TOKENS:
        theirs[tokens], count = autotune(kernel, tokens)
        print(f"triton.autotune has tuned {tokens} tokens after {time.time() - started:.0f} s.", flush=True)
    their_seconds = time.time() - started
    gain = compare(kernel, [GATE_UP], ours, theirs)
    print(
        f"Over {count} configurations, pretune took {our_seconds:.1f} s and triton.autotune {their_seconds:.1f} s."
    )
    print(f"That is {their_seconds / our_seconds:.1f} times sooner, with a gain of {gain:.3f}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["layer", "autotune"])
    parser.add_argument("--pretune", default="pretune", help="the command")
    parser.add_argument(
        "--exhaustive", default="1,64,1024", help="the sizes that `layer` searches in full, if any"
    )
    parser.add_argument("--budget", default="64", help="pretune's candidates for each size in `autotune`")
    args = parser.parse_args()
    torch.set_default_device("cuda")
    print(torch.cuda.get_device_name(), "with Triton", triton.__version__, flush=True)
    with tempfile.TemporaryDirectory() as home:
        if args.mode == "layer":
            judge_layer(args.pretune, args.exhaustive, Path(home))
        else:
            race_autotune(args.pretune, args.budget, Path(home))


if __name__ == "__main__":
    main()
