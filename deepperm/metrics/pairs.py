"""Accuracy on independent pairs: the protocol of the relative-attribute literature."""

from scipy.stats import kendalltau
from torch import Tensor

from deepperm.metrics.ratio import Ratio


def count_pairs(scores: Tensor, levels: Tensor) -> tuple[float, int]:
    """Among all pairs of items with different levels: how many `scores` orders rightly, and how many there are.

    Equal scores earn half. A NaN level leaves its item out. It takes n log n time.

    >>> import torch
    >>> count_pairs(torch.tensor([0.1, 0.9, 0.5]), torch.tensor([1.0, 1.0, 2.0]))
    (1.0, 2)
    """
    scores, levels = scores[~levels.isnan()].cpu(), levels[~levels.isnan()].cpu()
    by_level, by_score = _untied_pairs(levels), _untied_pairs(scores)
    if not by_level or not by_score:
        return by_level / 2, by_level
    # tau-b is (concordant - discordant) / √(by_level · by_score)
    tau = kendalltau(scores.double().numpy(), levels.double().numpy()).statistic
    return (by_level + round(tau * (by_level * by_score) ** 0.5)) / 2, by_level


def _untied_pairs(values: Tensor) -> int:
    return (len(values) ** 2 - int(values.unique(return_counts=True)[1].square().sum())) // 2


class PairAccuracy(Ratio):
    """The share of pairs that are ordered rightly, without tied pairs.

    `update` takes scores and levels (items,) and counts all their pairs, or (pairs, 2) for given pairs.
    """

    def update(self, scores: Tensor, levels: Tensor) -> None:
        if scores.ndim == 1:
            self.add(*count_pairs(scores, levels))
            return
        truth = levels.diff().nan_to_num().sign()
        self.add(((scores.diff().sign() * truth + 1) / 2)[truth != 0].sum(), truth.count_nonzero())
