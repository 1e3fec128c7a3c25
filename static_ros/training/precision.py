"""Selects mixed precision, and avoids emulated bfloat16 on CPUs."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from static_ros.training.recipe import Recipe


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def select_mixed_precision(recipe: Recipe) -> str:
    """`auto` selects bfloat16 only with hardware support: emulated, it is slower than float32."""
    if recipe.mixed_precision != "auto":
        return recipe.mixed_precision
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "no"
    return "bf16" if cpu_has_bfloat16() else "no"


class ProductsInFloat32(TorchFunctionMode):
    """Runs Muon's bfloat16 matrix products in float32, which is faster on a CPU without bfloat16."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.matmul, torch.addmm):
            return func(*(matrix.float() for matrix in args), **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})
