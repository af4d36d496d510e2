"""Launches SGLang's kernel for the experts of Qwen3-30B-A3B through Triton's own launcher."""

import ast
import importlib.util
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from turns import Launch

EXPERTS, TOP_K, HIDDEN, INNER = 128, 8, 2048, 768
# The seeds of the routings that a graph cycles through. Even at one token, their experts overflow the L2 cache.
ROUTINGS = range(12)
Config = dict[str, int]


@dataclass(frozen=True)
class Product:
    outputs: int
    inputs: int
    # The number of rows that share each row of the input.
    repeats: int


GATE_UP, DOWN = Product(2 * INNER, HIDDEN, TOP_K), Product(HIDDEN, INNER, 1)


def package_folder() -> Path:
    """Returns the folder that has SGLang's kernel and its tuned files."""
    package = importlib.util.find_spec("sglang")
    if package is None or not package.submodule_search_locations:
        raise SystemExit("run `pip install --no-deps sglang==0.5.5`")
    return Path(package.submodule_search_locations[0], "srt/layers/moe/fused_moe_triton")


def load_kernel(scratch: Path) -> triton.JITFunction:
    """Loads the kernel without the rest of its file, which imports the whole server."""
    statements = ast.parse((package_folder() / "fused_moe_triton_kernels.py").read_text()).body
    kernels = [ast.unparse(it) for it in statements if isinstance(it, ast.FunctionDef) and it.decorator_list]
    (scratch / "kernels.py").write_text(
        "\n".join(["import triton", "import triton.language as tl", *kernels])
    )
    return runpy.run_path(str(scratch / "kernels.py"))["fused_moe_kernel"]


@cache
def weights(product: Product, of: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return (
        torch.randn(EXPERTS, product.outputs, product.inputs, dtype=torch.bfloat16) / product.inputs**0.5
    ).to(of)


def picks(tokens: int, seed: int) -> torch.Tensor:
    """Returns the experts that each token picks in one random routing."""
    scores = torch.rand(tokens, EXPERTS, device="cpu", generator=torch.Generator().manual_seed(seed))
    return scores.topk(TOP_K).indices.flatten()


@cache
def routing_tables(tokens: int, height: int, seed: int) -> list[torch.Tensor]:
    """Returns the sorted rows, the expert of each block and the number of padded rows."""
    picked, capacity = picks(tokens, seed), tokens * TOP_K + (EXPERTS + 1) * (height - 1)
    rows: list[int] = []
    experts: list[int] = []
    for expert in range(EXPERTS):
        rows += (picked == expert).nonzero().flatten().tolist()
        rows += [len(picked)] * (-len(rows) % height)
        experts += [expert] * (len(rows) // height - len(experts))
    tables = [rows + [len(picked)] * (capacity - len(rows)), experts, [len(rows)]]
    return [torch.tensor(table, dtype=torch.int32) for table in tables]


def launcher(
    kernel: triton.KernelInterface, product: Product, tokens: int, config: Config, seed: int
) -> Launch:
    """Returns a function that launches one product. An autotuner supplies what `config` leaves out."""
    (n, k), rows, height = (product.outputs, product.inputs), tokens * TOP_K, config["BLOCK_SIZE_M"]
    sorted_rows, experts, padded_rows = routing_tables(tokens, height, seed)

    def unused(name: str) -> object:
        return (
            None
            if name.endswith(("_ptr", "_desc"))
            else 0
            if name.startswith(("stride_", "group_"))
            else False
        )

    arguments: dict[str, Any] = {name: unused(name) for name in kernel.arg_names if "_SIZE_" not in name}
    arguments.update(
        a_ptr=torch.randn(rows // product.repeats, k, dtype=torch.bfloat16),
        b_ptr=weights(product),
        c_ptr=torch.empty(rows, n, dtype=torch.bfloat16),
        topk_weights_ptr=torch.rand(rows),
        sorted_token_ids_ptr=sorted_rows,
        expert_ids_ptr=experts,
        num_tokens_post_padded_ptr=padded_rows,
    )
    arguments.update(
        N=n, K=k, EM=len(sorted_rows), num_valid_tokens=rows, top_k=product.repeats, even_Ks=True
    )
    arguments.update(
        stride_am=k, stride_ak=1, stride_be=n * k, stride_bk=1, stride_bn=k, stride_cm=n, stride_cn=1
    )
    arguments.update(MUL_ROUTED_WEIGHT=product is DOWN, compute_type=tl.bfloat16, **config)

    def grid(settings: Config) -> tuple[int]:
        return (triton.cdiv(len(sorted_rows), height) * triton.cdiv(n, settings["BLOCK_SIZE_N"]),)

    return lambda: kernel[grid](**arguments)
