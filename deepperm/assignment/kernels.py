"""Which fused kernels take a batch of scores."""

import os
import shutil
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from deepperm.assignment import cpu

WIDEST = 4096  # columns that fit in a tile
LARGE, FEW = 2**19, 12  # an item gets one multiprocessor, so fewer items of more cells would leave the card idle

# Triton builds its launcher with a C compiler, which a cluster's nodes or a container may lack.
_HAS_TRITON = bool(find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")))


def kernels_for(scores: Tensor) -> ModuleType | None:
    """A module with `iterate` and `converge`, or None if the plain definition must do."""
    if _suits_triton(scores):
        from deepperm.assignment import gpu

        return gpu
    return cpu if scores.is_cpu and not torch.compiler.is_compiling() else None


def _suits_triton(scores: Tensor) -> bool:
    if not (scores.is_cuda and _HAS_TRITON and scores.dtype == torch.float32):
        return False
    n, m = scores.shape[-2:]
    return m < WIDEST and (n * m <= LARGE or scores.numel() >= FEW * n * m) and os.environ.get("DEEPPERM_TRITON") != "0"
