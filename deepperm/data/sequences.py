"""Drawing sequences of images to be put in order."""

import numpy as np


class Sequences:
    """Draws sequences with one image from each of `length` distinct classes.

    A sequence is drawn for one attribute, among the images labelled for it, and comes in random order. An attribute
    with fewer classes repeats them, and one with fewer labels gets fewer sequences.

    Args:
        labelled: (images, attributes) booleans.
        classes: (images,).
    """

    def __init__(self, labelled: np.ndarray, classes: np.ndarray) -> None:
        self.pools = []
        for column in labelled.T[:1] if labelled.all() else labelled.T:
            members = np.flatnonzero(column)[np.argsort(classes[column], kind="stable")]
            _, starts, sizes = np.unique(classes[members], return_index=True, return_counts=True)
            if len(members):
                self.pools.append((members, starts, sizes))

    @property
    def longest(self) -> int:
        """The greatest length that any attribute can fill with distinct classes."""
        return max((len(sizes) for _, _, sizes in self.pools), default=0)

    def draw(self, count: int, length: int, random: np.random.Generator) -> np.ndarray:
        """(count, length) image numbers."""
        labels = np.array([len(members) for members, _, _ in self.pools])
        drawn = []
        for (members, starts, sizes), share in zip(
            self.pools, random.multinomial(count, labels / labels.sum()), strict=True
        ):
            classes = _distinct(max(len(sizes), length), share, length, random) % len(sizes)
            drawn.append(members[starts[classes] + random.integers(sizes[classes])])
        return np.concatenate(drawn)


def _distinct(population: int, count: int, length: int, random: np.random.Generator) -> np.ndarray:
    """Floyd's sampling without replacement, for all rows at once."""
    chosen = np.empty((count, length), np.int64)
    for place, top in enumerate(range(population - length, population)):
        candidates = random.integers(top + 1, size=count)
        chosen[:, place] = np.where((chosen[:, :place] == candidates[:, None]).any(1), top, candidates)
    return random.permuted(chosen, axis=1)
