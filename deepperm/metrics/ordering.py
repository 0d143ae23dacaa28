"""Metrics on sequences.

`positions` (..., length) holds the place predicted for each item, and `levels` (..., length) its
true rank or label. Swapping tied items costs nothing, and all-tied sequences are left out.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from deepperm.metrics.ratio import Ratio


def sequence_pair_accuracy(positions: Tensor, levels: Tensor) -> Tensor:
    """The share of a sequence's pairs that are not in the wrong order. Tied pairs count as right."""
    length = levels.shape[-1]
    wrong = sum(  # an item at a time, as all pairs at once take length² memory for each sequence
        ((positions[..., item, None] < positions) & (levels[..., item, None] > levels)).sum(-1)
        for item in range(length)
    )
    return 1 - torch.as_tensor(wrong) / (length * (length - 1) / 2)


def kendall_tau(positions: Tensor, levels: Tensor) -> Tensor:
    """KT = (concordant - discordant) / pairs.

    >>> kendall_tau(torch.tensor([1, 2, 0]), torch.tensor([1, 0, 2]))
    tensor(-1.)
    """
    return 2 * sequence_pair_accuracy(positions, levels) - 1


def position_accuracy(positions: Tensor, levels: Tensor) -> Tensor:
    """The share of items that stand where an item of their level belongs."""
    return (levels.sort().values.gather(-1, positions) == levels).float().mean(-1)


def hamming_similarity(positions: Tensor, levels: Tensor) -> Tensor:
    """HS: the share of equal entries in the predicted and the nearest true permutation matrix."""
    return 1 - 2 * (1 - position_accuracy(positions, levels)) / levels.shape[-1]


def exact_match(positions: Tensor, levels: Tensor) -> Tensor:
    """1 if the whole sequence is in order, or else 0."""
    return (position_accuracy(positions, levels) == 1).float()


def normalization_error(plan: Tensor) -> Tensor:
    """NE: the mean of |1 - sum| over the rows and columns of `plan` (..., length, length)."""
    return ((1 - plan.sum(-1)).abs() + (1 - plan.sum(-2)).abs()).mean(-1) / 2


class _SequenceMean(Ratio):
    function: Callable[[Tensor, Tensor], Tensor]

    def update(self, positions: Tensor, levels: Tensor) -> None:
        ordered = levels.amax(-1) > levels.amin(-1)
        self.add(self.function(positions, levels).double().where(ordered, 0).sum(), ordered.sum())


class SequencePairAccuracy(_SequenceMean):
    """The mean of `sequence_pair_accuracy`: the poster's ranking protocol."""

    function = staticmethod(sequence_pair_accuracy)


class KendallTau(_SequenceMean):
    """The mean of `kendall_tau`."""

    function = staticmethod(kendall_tau)


class PositionAccuracy(_SequenceMean):
    """The mean of `position_accuracy`."""

    function = staticmethod(position_accuracy)


class HammingSimilarity(_SequenceMean):
    """The mean of `hamming_similarity`."""

    function = staticmethod(hamming_similarity)


class ExactMatch(_SequenceMean):
    """The mean of `exact_match`."""

    function = staticmethod(exact_match)


class NormalizationError(Ratio):
    """The mean of `normalization_error`."""

    higher_is_better = False

    def update(self, plan: Tensor) -> None:
        errors = normalization_error(plan.double())
        self.add(errors.sum(), errors.numel())
