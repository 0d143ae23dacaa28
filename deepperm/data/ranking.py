"""Batches for ranking: a few images, and many sequences or comparisons among them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from deepperm.columns import take
from deepperm.data.augmented import AugmentedData
from deepperm.data.batches import Batch, Items, LabelledPairs, LabelledSequences, RankingBatch, RankingTruth
from deepperm.data.images.files import ImageFiles
from deepperm.data.sequences import Sequences, level_classes, sample_labelled_sequences
from deepperm.data.split import Split
from deepperm.data.splits import Carving, common_strata
from deepperm.data.splitting import Listing
from deepperm.errors import UserError, some

ORDERABLE = 0.15  # the share of pairs with two different levels, from which random batches have enough to order


@dataclass
class Levels(Split):
    """`targets` are levels (images, attributes), NaN where unlabelled. Only their order is ever used."""

    classes: np.ndarray | None = None
    """A sequence has at most one image of a class. Left out, images with the same levels form a class."""

    @cached_property
    def class_numbers(self) -> np.ndarray:
        return level_classes(self.targets) if self.classes is None else self.classes

    @cached_property
    def sequences(self) -> Sequences:
        return Sequences(~np.isnan(self.targets), self.class_numbers)

    @cached_property
    def is_easy_to_order(self) -> bool:
        """Whether two random images often differ in each attribute. They don't if labels are sparse or mostly alike."""
        for column in self.targets.T:
            _, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if counts.sum() ** 2 - counts @ counts < ORDERABLE * len(column) ** 2:
                return False
        return True

    def truth(self, indices: np.ndarray) -> RankingTruth:
        return RankingTruth(self.targets[indices], self.class_numbers[indices])

    def select(self, items: np.ndarray) -> Self:
        return replace(super().select(items), classes=take(self.classes, items))


@dataclass
class Comparisons(Split):
    """`targets` are rows of first image, second image, attribute, and the sign of first - second."""

    @cached_property
    def rows_by_first(self) -> list[np.ndarray]:
        rows = self.targets[self.targets[:, 0].argsort(kind="stable")]
        return np.split(rows, rows[:, 0].searchsorted(np.arange(1, len(self.images))))

    def truth(self, indices: np.ndarray) -> RankingTruth:
        return RankingTruth(comparisons=take(self.rows_by_first, indices))

    def usable(self, items: np.ndarray) -> np.ndarray:
        return np.unique(self._among(items)[:, :2])

    def select(self, items: np.ndarray) -> Self:
        rows = self._among(items)
        return type(self)(self.images.subset(items), np.c_[items.searchsorted(rows[:, :2]), rows[:, 2:]])

    def _among(self, items: np.ndarray) -> np.ndarray:
        return self.targets[np.isin(self.targets[:, :2], items).all(1)]


class RankingData(AugmentedData):
    """Data for the `Ranker`.

    Args:
        length: of a sequence. Left out, it is 8, or less if the labels have fewer classes.
        sequences: how many each process draws from its images in a training step. With None, the task gets the
            images' levels, and may sort the whole batch.
        evaluation_sequences: how many validation and test each have. They are the same in every run.
        attribute: learn this one alone, or those of a list.
    """

    def __init__(
        self,
        length: int | None = None,
        sequences: int | None = 16,
        evaluation_sequences: int = 5000,
        attribute: str | int | Sequence[str | int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if length is not None and (not isinstance(length, int) or length < 2):
            raise UserError(f"data.length must be a whole number from 2 up, not {length!r}")
        if evaluation_sequences < 1 or (sequences is not None and sequences < 1):
            raise UserError("data.sequences and data.evaluation_sequences must be at least 1")
        self.length = length or 0
        self.sequences = sequences
        self.evaluation_sequences = evaluation_sequences
        self.chosen = [str(attribute)] if isinstance(attribute, str | int) else [*map(str, attribute or ())]

    def choose(self, names: Sequence[str], unasked: Collection[str] = ()) -> dict[str, int | None]:
        """The attributes to learn, each with its number among `names`. None, if a stored model's is not among them.

        Args:
            unasked: those that count only if they are asked for by name.
        """
        numbers = {name.lower(): number for number, name in enumerate(names)}
        for name in self.chosen:
            if name.lower() not in numbers:
                raise UserError(f"data.attribute={name} is not one of {', '.join(names)}")
        if self.chosen:
            numbers = {name.lower(): numbers[name.lower()] for name in self.chosen}
        if not (learned := self.splitter.facts.get("attributes")):
            return {names[number]: number for number in numbers.values() if self.chosen or names[number] not in unasked}
        if lacking := [name for name in learned if name.lower() not in numbers]:
            if lacking == learned:
                raise UserError(f"the model has the attributes {some(learned, 12)}, but the data has {some(names, 12)}")
            self.notes.append(f"Not scored, for want of labels: {some(lacking, 12)}")
        return {name: numbers.get(name.lower()) for name in learned}

    def divide_levels(self, files: ImageFiles, levels: Mapping[str, Sequence[float]], test: float = 0.2) -> None:
        """All that a subclass needs if it has files of one size, and for each attribute a level for each file."""
        columns = list(levels.values())
        chosen = self.choose(list(levels))
        whole = Levels(files, level_columns(chosen, lambda number: np.array(columns[number], float), len(files)))
        carving = Carving(self.validation, test, common_strata(whole.class_numbers))
        self.divide(Listing(whole, np.full(len(files), "train"), whole.targets.tolist(), carving))
        self.describe(chosen, next(iter(self.splits.values())).images[0].shape[1:], ["number"] * len(chosen))

    def describe(self, attributes: Iterable[str], size: Sequence[int], units: Sequence[str] = ()) -> None:
        """Fit the sequences' length to the splits, and set `facts`. Without `units`, all levels are mere ranks."""
        attributes = list(attributes)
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
        self.facts = {
            "attributes": attributes,
            "units": tuple(units) or ("rank",) * len(attributes),
            "length": self.length,
            "size": tuple(size),
            "evaluation_sequences": self.evaluation_sequences,
        }

    def resize(self, side: int) -> None:
        """Read all images as squares of this side."""
        for split in self.splits.values():
            split.images = split.images.resized(side)
        self.facts["size"] = (side, side)

    def share_out(self, rank: int, processes: int) -> None:
        super().share_out(rank, processes)
        if "train" in self.splits and self.batch_size // processes < self.length:
            raise UserError(f"data.batch_size={self.batch_size} leaves a process fewer than data.length={self.length}")

    def load(self, split: Any, indices: np.ndarray, random: np.random.Generator | None) -> RankingBatch:
        return Batch(self.load_images(split, indices), split.truth(indices))

    def sample(self, step: int, random: np.random.Generator) -> RankingBatch:
        split = self.splits["train"]
        count = self.batch_size // self.processes
        labels: LabelledSequences | LabelledPairs | RankingTruth
        if isinstance(split, Levels):
            if self.sequences is None and split.is_easy_to_order:
                indices = self.next_indices(step)
            else:
                indices = np.unique(split.sequences.sample(count // self.length, self.length, random))
            labels = self.training_labels(split.truth(indices), random)
        else:
            indices = np.unique(split.targets[random.integers(len(split.targets), size=count // 2), :2])
            rows = split.targets[np.isin(split.targets[:, :2], indices, kind="table").all(1)]
            labels = LabelledPairs(torch.from_numpy(np.c_[indices.searchsorted(rows[:, :2]), rows[:, 2:]]))
        return Batch(self.load_images(split, indices), labels, Items.independent(indices))

    def training_labels(self, truth: RankingTruth, random: np.random.Generator) -> LabelledSequences | RankingTruth:
        if self.sequences is None:
            return truth
        return sample_labelled_sequences(truth.levels, truth.classes, self.sequences, self.length, random)


def level_columns(chosen: dict[str, int | None], column: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """The levels (count, attributes) of the attributes that `RankingData.choose` has picked."""
    return np.stack([np.full(count, np.nan) if number is None else column(number) for number in chosen.values()], 1)
