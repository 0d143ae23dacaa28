"""From scores on sequences to orders and their metrics, for puzzles and rankings alike."""

import torch
from torch import Tensor

from deepperm import metrics
from deepperm.assignment import linear_assignment
from deepperm.tasks.task import measure

ORDER_METRICS = {
    "kendall_tau": metrics.KendallTau,
    "hamming_similarity": metrics.HammingSimilarity,
    "position_accuracy": metrics.PositionAccuracy,
    "exact_match": metrics.ExactMatch,
    "sequence_pair_accuracy": metrics.SequencePairAccuracy,
}


def order_metrics(positions: Tensor, levels: Tensor) -> dict[str, float]:
    return {name: measure(metric, positions, levels) for name, metric in ORDER_METRICS.items()}


def score_metrics(scores: Tensor, soft: Tensor, levels: Tensor) -> dict[str, float]:
    """The metrics of the most likely permutations, and how far `soft` is from doubly stochastic."""
    error = measure(metrics.NormalizationError, soft)
    return order_metrics(linear_assignment(scores), levels) | {"normalization_error": error}


def chance_metrics(levels: Tensor) -> dict[str, float]:
    """What random orders score on these sequences, which depends on their ties."""
    levels = levels.repeat(max(20_000 // len(levels), 1), 1)
    return order_metrics(torch.rand(levels.shape, generator=torch.Generator().manual_seed(0)).argsort(1), levels)
