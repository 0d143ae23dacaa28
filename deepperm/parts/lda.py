"""The statistics of all regions, against which every part is an LDA classifier."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from deepperm.errors import UserError


def moments(images: Iterable[Tensor]) -> Tensor:
    """Σ [x, 1] [x, 1]ᵀ over the regions (regions, d) of each image, in float64. Shares of a data set add up."""
    total = torch.zeros((), dtype=torch.float64)
    for descriptors in images:
        extended = torch.nn.functional.pad(descriptors.double(), (0, 1), value=1.0)
        total = total + extended.T @ extended
    return total


class Whitening(NamedTuple):
    """The symmetric matrix (Σ + ridge)^(-1/2), and the mean descriptor μ."""

    matrix: Tensor
    mean: Tensor

    @classmethod
    def from_moments(cls, total: Tensor, ridge: float) -> "Whitening":
        """`ridge` is a multiple of the mean variance, so it doesn't depend on the descriptors' scale."""
        mean = total[-1, :-1] / total[-1, -1]
        variances, axes = torch.linalg.eigh(total[:-1, :-1] / total[-1, -1] - mean.outer(mean))
        if variances[-1] <= 1e-12 * mean.square().sum():
            raise UserError("all regions have the same descriptor, so no part can tell them apart")
        variances = variances + ridge * variances.mean()
        if variances[0] <= 1e-10 * variances[-1]:
            raise UserError(f"the descriptors' covariance is singular: raise ridge above {ridge}")
        return cls((axes * variances.rsqrt() @ axes.T).float(), mean.float())
