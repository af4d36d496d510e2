"""Calls the tables of a shared library through their C functions."""

import ctypes
import os
import tempfile

import torch
from turns import Launch

WORKSPACE_BYTES = 512 << 20


class Key(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "mnk"]


class Table:
    def __init__(self, library: str, op: str, runs_default: bool = False) -> None:
        """With `runs_default`, every call runs what it would without tuning."""
        self.library, self.op, self.handle = ctypes.CDLL(library), op, ctypes.c_void_p()
        self.workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8)
        with tempfile.NamedTemporaryFile("w") as pins:
            print(f"pin {op} default" if runs_default else "", file=pins, flush=True)
            os.environ["PRETUNE_PINS"] = pins.name
            self.call("create", ctypes.byref(self.handle))

    def call(self, function: str, *arguments: object) -> None:
        if self.library[f"pretune_{self.op}_{function}"](*arguments) != 0:
            last_error = self.library[f"pretune_{self.op}_last_error"]
            last_error.restype = ctypes.c_char_p
            raise RuntimeError(last_error().decode())

    def launcher(self, key: ctypes.Structure, *arguments: object) -> Launch:
        """An argument is a tensor, `None` for a buffer that is left out, or a scalar of `ctypes`."""
        passed: list[object] = []
        for it in (*arguments, self.workspace):
            if isinstance(it, torch.Tensor):
                passed += [ctypes.c_void_p(it.data_ptr()), ctypes.c_size_t(it.numel())]
            else:
                passed += [None, ctypes.c_size_t(0)] if it is None else [it]

        # The default argument keeps the tensors alive.
        def launch(_: object = arguments) -> None:
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            self.call("run", self.handle, stream, key, *passed, None)

        return launch
