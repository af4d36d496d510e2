"""Stands in for the GPU, which a kernel's file may ask about through Triton or PyTorch."""

from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

# The most dynamic shared memory that a block can have, in KiB, by architecture. Others have 99.
SHARED_KIB = {70: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}


class NeedsTorch(AttributeError):
    """A name is one that only the real PyTorch has."""


class Driver:
    """Tells Triton which architecture it compiles for. It can launch nothing."""

    def __init__(self, arch: int) -> None:
        self.arch, self.utils = arch, self

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.arch, 32)

    def get_current_device(self) -> int:
        return 0

    def get_device_capability(self, _device: object = None) -> tuple[int, int]:
        return divmod(self.arch, 10)

    def get_device_properties(self, _device: object = None) -> dict[str, int]:
        return {"max_shared_mem": SHARED_KIB.get(self.arch, 99) * 1024, "warpSize": 32}


def activate(arch: int) -> GPUTarget:
    driver = Driver(arch)
    triton.runtime.driver.set_active(driver)
    return driver.get_current_target()


def lack(module: str, name: str) -> None:
    raise NeedsTorch(f"`{module}.{name}` needs PyTorch, which is not loaded")


def torch_modules(arch: int) -> dict[str, ModuleType]:
    """Returns a recent PyTorch that can only say which kind of GPU this is.

    It lacks every other name. So a statement that needs one fails, and cannot take a wrong branch on a made-up value.
    """
    major, minor = divmod(arch, 10)
    contents: dict[str, dict[str, Any]] = {
        "torch": {"__version__": "2.8.0", "Tensor": type("Tensor", (), {})},
        "torch.version": {"cuda": "12.8", "hip": None},
        "torch.cuda": {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_capability": lambda *_, **__: (major, minor),
            "get_device_name": lambda *_, **__: f"NVIDIA sm_{arch}",
            "get_device_properties": lambda *_, **__: SimpleNamespace(major=major, minor=minor),
        },
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, module in modules.items():
        vars(module).update(contents[name], __getattr__=partial(lack, name))
    vars(modules["torch"]).update(version=modules["torch.version"], cuda=modules["torch.cuda"])
    return modules
