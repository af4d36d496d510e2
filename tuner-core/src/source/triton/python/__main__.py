"""Compiles Triton kernels for the tuner, with no GPU and no PyTorch.

Standard input is a socket. Each line on it is a request in JSON, and gets one line in reply: `{"Ok": ...}` or
`{"Err": "why"}`. Standard error is a temporary file, in which Triton's compiler leaves its messages.
"""

import json
import os
import socket
from pathlib import Path
from typing import Any

# Line numbers would put the paths of this machine into every cubin.
os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
os.environ.pop("TRITON_INTERPRET", None)


def answer(request: dict[str, Any]) -> object:
    if request["job"] == "Version":
        import triton

        return triton.__version__

    # These need a version of Triton that the tuner has accepted.
    import pretune_build
    import pretune_kernel

    kernel = pretune_kernel.load(request["kernel"], request["arch"])
    if request["job"] == "Describe":
        return kernel.describe()
    return pretune_build.build(kernel, request["build"], request["format"], Path(request["output"]))


def main() -> None:
    os.nice(5)
    link = socket.socket(fileno=os.dup(0))
    # A kernel's file that reads its standard input must not take a request.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for line in link.makefile(encoding="utf-8"):
        try:
            reply = {"Ok": answer(json.loads(line))}
        except Exception as error:
            reply = {"Err": " ".join(str(error).split()) or type(error).__name__}
        link.sendall(json.dumps(reply).encode() + b"\n")


main()
