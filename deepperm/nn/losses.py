"""Losses on a head's scores, in which ties cost nothing."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from deepperm.assignment import Sinkhorn, sinkhorn
from deepperm.errors import UserError
from deepperm.metrics.ordering import is_ordered
from deepperm.storage.blueprint import Rebuildable


class Loss(Rebuildable, nn.Module, ABC):
    """What a task may ask of a loss."""

    @abstractmethod
    def forward(self, scores: Tensor, levels: Tensor) -> Tensor:
        """One number, for `scores` (..., items, positions) and the items' true `levels` (..., items).

        An item with a greater level belongs further back. Levels may tie, and NaN marks an item without one.
        """

    def soft(self, scores: Tensor) -> Tensor:
        """The soft matrix (..., items, positions): how likely each item is at each position."""
        return sinkhorn(scores, iterations=10, check=False)


def allowed_positions(levels: Tensor) -> Tensor:
    """Mark the positions at which each item may stand when `levels` ascend. Without ties this is P.

    >>> allowed_positions(torch.tensor([2, 1, 1])).int()
    tensor([[0, 0, 1],
            [1, 1, 0],
            [1, 1, 0]], dtype=torch.int32)
    """
    return levels[..., :, None] == levels.sort().values[..., None, :]


def _free_positions(levels: Tensor) -> Tensor:
    """Mark the positions that cost an item nothing: those allowed to it, or all if it has no level."""
    return allowed_positions(levels) | levels.isnan()[..., None]


def mean_over_ordered(item_losses: Tensor, levels: Tensor) -> Tensor:
    """The mean of `item_losses` (..., length) over the sequences that have an order to learn."""
    ordered = is_ordered(levels)
    return item_losses.mean(-1).where(ordered, 0).sum() / ordered.sum().clamp(min=1)


class SinkhornLoss(Loss):
    """The mean over items i of -log Σ Q[i, j], for Sinkhorn's soft matrix Q and the positions j allowed to i.

    Args:
        floor: added to that sum. It bounds what one misread item can cost, so the scores may grow sharp.

    >>> SinkhornLoss()(torch.tensor([[0.0, 100], [100, 0]]), torch.tensor([0, 1]))
    tensor(100.)
    """

    def __init__(
        self, temperature: float = 1.0, iterations: int | None = 10, noise: float = 0.0, floor: float = 0.0
    ) -> None:
        super().__init__()
        self.layer = Sinkhorn(temperature, iterations, noise=noise, check=False)
        self.floor = floor

    def forward(self, scores: Tensor, levels: Tensor) -> Tensor:
        log_plan = self.layer(scores, log=True)
        allowed = _free_positions(levels)
        right = log_plan.where(allowed, -torch.inf).logsumexp(-1)
        return mean_over_ordered(-(right.exp() + self.floor).log() if self.floor else -right, levels)

    def soft(self, scores: Tensor) -> Tensor:
        return self.layer(scores)


class OneStepLoss(Loss):
    """That of DeepPermNet's released models: one softmax over the whole matrix, then one Sinkhorn iteration.

    Args:
        offset: added to each entry before the rows are normalised, and again before the columns are.
    """

    def __init__(self, offset: float = 0.01) -> None:
        super().__init__()
        if offset <= 0:
            raise UserError(f"offset must be positive, not {offset}")
        self.offset = offset

    def forward(self, scores: Tensor, levels: Tensor) -> Tensor:
        allowed = _free_positions(levels)
        return mean_over_ordered(-(self.soft(scores) * allowed).sum(-1).log(), levels)

    def soft(self, scores: Tensor) -> Tensor:
        plan = scores.float().flatten(-2).softmax(-1).view_as(scores)
        for line in -1, -2:
            plan = normalize(plan + self.offset, p=1, dim=line)
        return plan


class SigmoidLoss(Loss):
    """The paper's naive baseline: each cell is a binary classifier. A tied item needs any one of its cells."""

    def forward(self, scores: Tensor, levels: Tensor) -> Tensor:
        scores = scores.float()
        allowed = _free_positions(levels)
        # The log-probability that exactly one cell of the row fires, and an allowed one.
        one_fires = scores.where(allowed, -torch.inf).logsumexp(-1) - softplus(scores).sum(-1)
        return mean_over_ordered(-one_fires, levels)

    def soft(self, scores: Tensor) -> Tensor:
        return scores.float().sigmoid()


def loss_or_default(loss: Loss | None) -> Loss:
    if isinstance(loss, type):
        raise UserError(f"loss must be an instance: loss={loss.__name__}()")
    return SinkhornLoss() if loss is None else loss
