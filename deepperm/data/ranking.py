"""Batches for ranking: a few images, and many sequences or comparisons among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepperm.data.module import Batch, Data, Split
from deepperm.data.sequences import Sequences


@dataclass
class Levels(Split):
    """`targets` are levels (images, attributes), NaN where unlabelled. Only their order is ever used."""

    classes: np.ndarray | None = None
    """A sequence has at most one image of a class. Left out, images with the same levels form a class."""

    @cached_property
    def class_numbers(self) -> np.ndarray:
        if self.classes is not None:
            return self.classes
        return np.unique(np.nan_to_num(self.targets, nan=np.inf), axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def sequences(self) -> Sequences:
        return Sequences(~np.isnan(self.targets), self.class_numbers)


@dataclass
class Comparisons(Split):
    """`targets` are rows of first image, second image, attribute, and the sign of first - second."""


class RankingData(Data):
    """Data for the `Ranker`.

    Args:
        length: of a sequence. Left out, it is 8, or less if the labels have fewer classes.
        sequences: how many each process draws from its images in a training step.
        evaluation_sequences: how many validation and test each have. They are the same in every run.
        attribute: learn this one alone.
    """

    def __init__(
        self,
        length: int | None = None,
        sequences: int = 16,
        evaluation_sequences: int = 5000,
        attribute: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if length is not None and (not isinstance(length, int) or length < 2):
            raise ValueError(f"data.length must be a whole number from 2 up, not {length!r}")
        if min(sequences, evaluation_sequences) < 1:
            raise ValueError("data.sequences and data.evaluation_sequences must be at least 1")
        self.length, self.sequences, self.evaluation_sequences = length or 0, sequences, evaluation_sequences
        self.attribute = attribute

    def choose(self, names: Sequence[str]) -> list[int]:
        """The numbers of the attributes to learn."""
        chosen = [k for k, name in enumerate(names) if self.attribute is None or name.lower() == self.attribute.lower()]
        if not chosen:
            raise ValueError(f"data.attribute={self.attribute} is not one of {', '.join(names)}")
        return chosen

    def settle(self, splits: dict[str, Split], attributes: list[str], size: Sequence[int]) -> None:
        """Take the splits, and fit the sequences' length to them."""
        limits = {name: split.sequences.longest for name, split in splits.items() if isinstance(split, Levels)}
        limits.pop("val", None)
        self.length = self.length or max(min([8, *limits.values()]), 2)
        for name, limit in limits.items():
            if limit < self.length:
                raise ValueError(
                    f"data.length={self.length} needs as many distinct classes or labels for each attribute, "
                    f"but the {name} split has {limit}"
                )
        self.splits = splits
        self.facts = {"attributes": attributes, "length": self.length, "size": tuple(size)}

    def share_out(self, rank: int, processes: int) -> None:
        super().share_out(rank, processes)
        if self.batch_size // processes < self.length:
            raise ValueError(f"data.batch_size={self.batch_size} leaves a process fewer than data.length={self.length}")

    def fixed_sequences(self, split: Levels) -> Tensor | None:
        """The evaluation sequences, unless a small validation split has too few classes."""
        if split.sequences.longest < self.length:
            return None
        return torch.from_numpy(split.sequences.draw(self.evaluation_sequences, self.length, np.random.default_rng(0)))

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> Batch:
        return super().load(Split(split.images, features=split.features), indices, random)

    def draw(self, step: int, random: np.random.Generator) -> Batch:
        split, count = self.splits["train"], self.batch_size // self.processes
        if isinstance(split, Levels):
            indices = np.unique(split.sequences.draw(count // self.length, self.length, random))
            supervision = self.order(split.targets[indices], split.class_numbers[indices], random)
        else:
            rows = split.targets
            indices = np.unique(rows[random.integers(len(rows), size=count // 2), :2])
            rows = rows[np.isin(rows[:, :2], indices, kind="table").all(1)]
            supervision = {"comparisons": torch.from_numpy(np.c_[indices.searchsorted(rows[:, :2]), rows[:, 2:]])}
        return self.load(split, indices, random) | supervision

    def order(self, levels: np.ndarray, classes: np.ndarray, random: np.random.Generator) -> Batch:
        """Sequences of a batch's images, and each item's rank (sequences, attributes, length) within its own."""
        sequences = Sequences(~np.isnan(levels), classes).draw(self.sequences, self.length, random)
        drawn = torch.from_numpy(levels[sequences]).mT
        ranks = (drawn[..., None] > drawn[..., None, :]).sum(-1).float().masked_fill(drawn.isnan(), torch.nan)
        return {"sequences": torch.from_numpy(sequences), "ranks": ranks}
