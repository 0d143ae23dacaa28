"""The matrix product on which the quadratic solvers spend their time."""

import torch
from torch import Tensor


def inner_products(left: Tensor, right: Tensor) -> Tensor:
    """left (..., a, d) times the transpose of right (b, d), without gradients.

    On AMD processors oneDNN does this twice as fast as the BLAS behind `@`.
    """
    if left.is_cpu and left.dtype == right.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(left.detach(), right.detach(), None, "none", [], "")
    return left.detach() @ right.detach().T
