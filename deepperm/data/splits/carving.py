"""Carving validation and test images out of the training images. The result doesn't depend on a run's seed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deepperm.data.split import take
from deepperm.data.splits.copies import connected
from deepperm.errors import UserError


@dataclass(frozen=True)
class Carving:
    """How to make the splits that the user hasn't given.

    Args:
        validation: the share of what is left after the test images.
        test: the share of the training images.
        strata: a number for each image, such as its class. Without `groups`, each keeps its proportion.
        groups: a label for each image. A group stays in one split.
    """

    validation: float
    test: float = 0.0
    strata: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, share in ("validation", self.validation), ("test", self.test):
            if not 0 <= share < 1:
                raise UserError(f"data.{name} must be in [0, 1), not {share}")

    def select(self, items: np.ndarray) -> Self:
        return replace(self, strata=take(self.strata, items), groups=take(self.groups, items))

    def __call__(self, given: np.ndarray, pictures: np.ndarray, barred: np.ndarray) -> np.ndarray:
        """Each image's split.

        Args:
            given: the split in which the user has put each image, which is "train" unless they said otherwise.
            pictures: a number that an image shares with its copies. They stay in one split.
            barred: marks the images that mustn't be tested on.
        """
        splits = given.astype("U5")
        for name, share in ("test", self.test), ("val", self.validation):
            train = np.flatnonzero(splits == "train")
            if name in given or not share or not len(train):
                continue
            _, first, unit = np.unique(self._units(train, pictures), return_index=True, return_inverse=True)
            strata = (
                np.zeros(len(first)) if self.strata is None or self.groups is not None else self.strata[train][first]
            )
            unit_barred = np.bincount(unit, barred[train]) > 0
            splits[train[carve(share, strata, unit_barred if name == "test" else None)[unit]]] = name
        return splits

    def _units(self, images: np.ndarray, pictures: np.ndarray) -> np.ndarray:
        """A number for each image, which it shares with all that it must stay together with."""
        if self.groups is None:
            return pictures[images]
        groups = np.unique(self.groups[images], return_inverse=True)[1]
        _, first, picture = np.unique(pictures[images], return_index=True, return_inverse=True)
        return connected(groups.max() + 1, groups, groups[first][picture])[groups]


def carve(share: float, strata: np.ndarray, barred: np.ndarray | None = None) -> np.ndarray:
    """Mark about `share` of the items in each stratum, never all of one, and none that is `barred`."""
    barred = np.zeros(len(strata), bool) if barred is None else barred
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.lexsort((barred[order], strata[order]))]
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    quotas = np.diff(np.ceil(share * np.append(starts, len(strata)) - 1e-9))
    marked = np.zeros(len(strata), bool)
    marked[order] = np.arange(len(strata)) - starts.repeat(counts) < np.minimum(quotas, counts - 1).repeat(counts)
    return marked & ~barred


def common_strata(labels: np.ndarray) -> np.ndarray:
    """A stratum for each label that five images or more have, and one for all the others."""
    _, strata, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.where(counts[strata] >= 5, strata, -1)
