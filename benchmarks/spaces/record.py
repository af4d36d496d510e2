"""Times every candidate of some specs on each of their shapes, and writes each space as a cache of Kernel Tuner's. It needs a GPU."""

import argparse
import gzip
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path


def keys(spec: Path) -> list[dict[str, object]]:
    text = spec.read_text()
    fields, shapes = (json.loads(re.findall(it, text)[0]) for it in [r"key: (.*),", r"shapes: List\((.*)\),"])
    return [dict(zip(fields, shape, strict=True)) for shape in shapes]


def record(command: str, spec: Path, key: dict[str, object]) -> dict[str, object]:
    def listed(*flags: str) -> list[str]:
        fields = ",".join(f"{field}={value}" for field, value in key.items())
        line = [command, "list", str(spec), "--key", fields, "--search", "exhaustive", *flags]
        return subprocess.check_output(line, text=True).splitlines()

    def plan(line: str) -> tuple[tuple[str, int], ...]:
        # The other values are those that the code is specialised for, which all candidates share.
        pairs = re.findall(r"(\w+)=(\d+|true|false)\b", line)
        return tuple((name, int(json.loads(value))) for name, value in pairs)

    # Only the correct candidates have a time.
    millis = {plan(line): round(float(line.split()[0]) / 1000, 5) for line in listed("--time")}
    plans = [plan(line) for line in listed()]
    entries = {
        ",".join(str(value) for _, value in it): {**dict(it), "time": millis.get(it, "RuntimeFailedConfig")}
        for it in plans
    }
    print(f"{spec.stem} {key}: {len(millis)} of {len(plans)} ran, the best in {min(millis.values())} ms")
    return {"kernel_name": spec.stem, "tune_params_keys": list(dict(plans[0])), "cache": entries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", type=Path, nargs="+")
    parser.add_argument("--pretune", default="pretune", help="the command")
    parser.add_argument("--to", type=Path, required=True, help="the folder for the caches")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as builds:
        os.environ["PRETUNE_CACHE"] = builds
        for spec in args.specs:
            for key in keys(spec):
                name = "_".join(map(str, [spec.stem, *key.values()]))
                text = json.dumps(record(args.pretune, spec, key))
                Path(args.to, f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
