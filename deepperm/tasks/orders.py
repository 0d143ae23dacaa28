"""From scores on sequences to orders and their metrics, for puzzles and rankings alike."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from deepperm import metrics
from deepperm.assignment import linear_assignment
from deepperm.metrics.ordering import normalization_error
from deepperm.tasks.task import measure

ORDER_METRICS = {
    "kendall_tau": metrics.KendallTau,
    "hamming_similarity": metrics.HammingSimilarity,
    "position_accuracy": metrics.PositionAccuracy,
    "exact_match": metrics.ExactMatch,
    "sequence_pair_accuracy": metrics.SequencePairAccuracy,
}
CHANCE_SEQUENCES = 20_000  # random orders that estimate chance
CHANCE_ITEMS = 400_000  # the most items in them: long orders vary less, so fewer will do


class Orders(NamedTuple):
    """What is kept of scores (..., length, length), which are too large to keep for a whole split."""

    positions: Tensor
    """(..., length): each item's place in the most likely permutation."""
    confidences: Tensor
    """(..., length): the soft matrix at those places."""
    normalization_errors: Tensor
    """(...): how far the soft matrix is from doubly stochastic."""


def best_orders(scores: Tensor, soft: Tensor) -> Orders:
    """The most likely permutations, on the CPU."""
    positions, soft = linear_assignment(scores).cpu(), soft.cpu()
    return Orders(positions, soft.gather(-1, positions[..., None])[..., 0], normalization_error(soft.double()))


def collect_orders(batches: Iterable[Orders], count: int) -> Orders:
    """Put the orders of `count` sequences end to end."""
    collected: list[Tensor] = []
    start = 0
    for batch in batches:
        if not collected:  # small tensors kept between large ones would fragment the heap
            collected = [part.new_empty(count, *part.shape[1:]) for part in batch]
        for whole, part in zip(collected, batch, strict=True):
            whole[start : start + len(part)] = part
        start += len(batch.positions)
    return Orders(*collected)


def order_metrics(positions: Tensor, levels: Tensor) -> dict[str, float]:
    return {name: measure(metric, positions, levels) for name, metric in ORDER_METRICS.items()}


def score_metrics(orders: Orders, levels: Tensor) -> dict[str, float]:
    """The metrics of the most likely permutations, and how far the soft matrices are from doubly stochastic."""
    error = orders.normalization_errors.mean().item()
    return order_metrics(orders.positions, levels) | {"normalization_error": error}


def chance_metrics(levels: Tensor) -> dict[str, float]:
    """What random orders score on these sequences, which depends on their ties."""
    count = min(CHANCE_SEQUENCES, CHANCE_ITEMS // levels.shape[1])
    levels = levels.repeat(max(count // len(levels), 1), 1)
    return order_metrics(torch.rand(levels.shape, generator=torch.Generator().manual_seed(0)).argsort(1), levels)
