"""Batches for ranking: a few images, and many sequences or comparisons among them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deepperm.data.module import Batch, Data
from deepperm.data.sequences import Sequences
from deepperm.data.split import Split, take
from deepperm.errors import UserError, some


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

    def select(self, items: np.ndarray) -> Self:
        return replace(super().select(items), classes=take(self.classes, items))


@dataclass
class Comparisons(Split):
    """`targets` are rows of first image, second image, attribute, and the sign of first - second."""

    def usable(self, items: np.ndarray) -> np.ndarray:
        return np.unique(self._among(items)[:, :2])

    def select(self, items: np.ndarray) -> Self:
        rows = self._among(items)
        return type(self)(self.images.subset(items), np.c_[items.searchsorted(rows[:, :2]), rows[:, 2:]])

    def _among(self, items: np.ndarray) -> np.ndarray:
        return self.targets[np.isin(self.targets[:, :2], items).all(1)]


class RankingData(Data):
    """Data for the `Ranker`.

    Args:
        length: of a sequence. Left out, it is 8, or less if the labels have fewer classes.
        sequences: how many each process draws from its images in a training step.
        evaluation_sequences: how many validation and test each have. They are the same in every run.
        attribute: learn this one alone, or those of a list.
    """

    def __init__(
        self,
        length: int | None = None,
        sequences: int = 16,
        evaluation_sequences: int = 5000,
        attribute: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if length is not None and (not isinstance(length, int) or length < 2):
            raise UserError(f"data.length must be a whole number from 2 up, not {length!r}")
        if min(sequences, evaluation_sequences) < 1:
            raise UserError("data.sequences and data.evaluation_sequences must be at least 1")
        self.length, self.sequences, self.evaluation_sequences = length or 0, sequences, evaluation_sequences
        self.chosen = [attribute] if isinstance(attribute, str) else attribute

    def choose(self, names: Sequence[str], unasked: Collection[str] = ()) -> dict[str, int | None]:
        """The attributes to learn, each with its number among `names`. None, if a stored model's is not among them.

        Args:
            unasked: those that count only if they are asked for by name.
        """
        numbers = {name.lower(): k for k, name in enumerate(names)}
        for name in self.chosen or ():
            if name.lower() not in numbers:
                raise UserError(f"data.attribute={name} is not one of {', '.join(names)}")
        if self.chosen:
            numbers = {name.lower(): numbers[name.lower()] for name in self.chosen}
        if not (learned := self.splitter.facts.get("attributes")):
            return {names[k]: k for k in numbers.values() if self.chosen or names[k] not in unasked}
        if lacking := [name for name in learned if name.lower() not in numbers]:
            if lacking == learned:
                raise UserError(f"the model has the attributes {some(learned, 12)}, but the data has {some(names, 12)}")
            self.notes.append(f"Not scored, for want of labels: {some(lacking, 12)}")
        return {name: numbers.get(name.lower()) for name in learned}

    def describe(self, attributes: Iterable[str], size: Sequence[int]) -> None:
        """Fit the sequences' length to the splits, and set `facts`."""
        limits = {name: split.sequences.longest for name, split in self.splits.items() if isinstance(split, Levels)}
        limits.pop("val", None)
        learned = self.splitter.facts.get("length")
        self.length = self.length or learned or max(min([8, *limits.values()]), 2)
        for name, limit in limits.items():
            if limit < self.length and self.length != learned:
                raise UserError(
                    f"data.length={self.length} needs as many distinct classes or labels, "
                    f"but the {name} split has {limit}"
                )
        self.facts = {"attributes": list(attributes), "length": self.length, "size": tuple(size)}

    def share_out(self, rank: int, processes: int) -> None:
        super().share_out(rank, processes)
        if "train" in self.splits and self.batch_size // processes < self.length:
            raise UserError(f"data.batch_size={self.batch_size} leaves a process fewer than data.length={self.length}")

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


def level_columns(chosen: dict[str, int | None], column: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """The levels (count, attributes) of the attributes that `RankingData.choose` has picked."""
    return np.stack([np.full(count, np.nan) if k is None else column(k) for k in chosen.values()], 1)
