"""What all DataModules share: batches that depend only on the seed, the step and the process."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Sampler

from deepperm.columns import take
from deepperm.data.batches import Batch, Features, Items
from deepperm.data.images.files import ImageFiles
from deepperm.data.images.finding import data_folder
from deepperm.data.loaders import Batches, BundlingLoader, TrainingSampler, evaluation_indices, evaluation_sampler
from deepperm.data.packing import pack
from deepperm.data.split import Split
from deepperm.data.splits import Carving, common_strata
from deepperm.data.splitting import Listing, SplitData
from deepperm.errors import UserError, some

WORTH_A_WORKER = 8  # batches that repay starting a process
BUNDLE_BATCHES = 8  # the most that a worker hands over at once
BUNDLE_BYTES = 2**23


class Data(SplitData, LightningDataModule):
    """A subclass's constructor lists its images, has `divide` split them, and fills `facts`.

    Args:
        batch_size: images in a training step, over all processes together.
        batches_per_epoch: left out, an epoch is one pass over the training images.
        min_batches_per_epoch: unless that has fewer batches than this.
        validation: the share of the training data set aside for validation, if the data has no such split.
        workers: loader processes for each training process.
        options: go to `SplitData`.
    """

    facts: dict[str, Any]
    """What the task must know of the data, as keyword arguments."""

    def __init__(
        self,
        batch_size: int = 32,
        batches_per_epoch: int | None = None,
        validation: float = 0.1,
        workers: int = 0,
        seed: int = 0,
        min_batches_per_epoch: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        _require_at_least(1, "batch_size", batch_size)
        _require_at_least(0, "workers", workers)
        _require_at_least(1, "min_batches_per_epoch", min_batches_per_epoch)
        if batches_per_epoch is not None:
            _require_at_least(1, "batches_per_epoch", batches_per_epoch)
        self.batch_size = batch_size
        self.batches_per_epoch = batches_per_epoch
        self.min_batches_per_epoch = min_batches_per_epoch
        self.validation = validation
        self.workers = workers
        self.seed = seed
        self.rank = 0
        self.processes = 1
        self.resumed_at = 0
        self.worker_init: Callable[[int], None] | None = None

    def summary(self) -> list[str]:
        """What there is, and what has been left out."""
        counts = ", ".join(f"{len(split.images):,} {name}" for name, split in self.splits.items())
        lists = {key: value for key, value in self.facts.items() if isinstance(value, list)}
        return [
            f"{counts} images",
            *(f"{key} ({len(names)}): {some(names, 12)}" for key, names in lists.items()),
            *self.notes,
        ]

    def list_unlabelled(self, root: str | None, size: int, test: float) -> Listing:
        """All images below `root`, halved to at most `size`. They are split as a classifier would split the folder."""
        folder = data_folder(root, "a folder of images, with or without train/ and test/ (or ImageNet's val/) in it")
        names = self.splitter.find_images(folder)
        splits, classes, _ = self.splitter.read_layout(names, labelled=False)
        carving = Carving(self.validation, test, common_strata(classes))
        return Listing(Split(ImageFiles(folder, names, size, "halved")), splits, [None] * len(names), carving)

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> Batch:
        """The batch of these images of a split. `random` is given in training only."""
        return Batch(self.load_images(split, indices), take(split.targets, indices))

    def load_images(self, split: Split, indices: np.ndarray) -> torch.Tensor | Features:
        if split.features is not None:
            return Features(split.features[indices])
        return torch.stack([split.images[index] for index in indices.tolist()])

    def sample(self, step: int, random: np.random.Generator) -> Batch:
        """This process's share of a training batch."""
        return self.load(self.splits["train"], self.next_indices(step), random)

    def next_indices(self, step: int) -> np.ndarray:
        """This process's share of the next images, in an endless run of shuffled passes."""
        count = len(self.splits["train"].images)
        places = range(step * self.batch_size + self.rank, (step + 1) * self.batch_size, self.processes)
        return np.array([_shuffled(self.seed, place // count, count)[place % count] for place in places])

    def training_batch(self, step: int) -> Batch:
        return self.sample(step, self.random_for(step))

    def random_for(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1, step, self.rank])

    def evaluation_batch(self, name: str, number: int) -> Batch:
        split = self.splits[name]
        indices = evaluation_indices(len(split.images), self.batch_size, number)
        seen = np.zeros(len(indices), bool) if split.copies is None else split.copies[indices]
        groups = indices[:, None] if split.groups is None else split.groups[indices]
        return self.load(split, indices, None)._replace(items=Items(indices, seen, groups))

    def share_out(self, rank: int, processes: int) -> None:
        """Serve process `rank` of so many."""
        if "train" in self.splits and self.batch_size % processes:
            raise UserError(f"data.batch_size={self.batch_size} can't be shared evenly by {processes} processes")
        self.rank = rank
        self.processes = processes

    def setup(self, stage: str) -> None:
        if self.trainer:
            self.share_out(self.trainer.global_rank, self.trainer.world_size)
        if stage != "fit":
            return
        if self.trainer:
            self.trainer.lightning_module.pixel_range = self.pixel_range  # type: ignore[assignment]
        for name, split in self.splits.items():
            if name != "test" and isinstance(split.images, ImageFiles):
                split.images.keep(now=self.workers > 0)  # what a worker decodes, the others don't get

    def train_dataloader(self) -> DataLoader:
        train = self.splits["train"]
        one_pass = math.ceil(len(train.images) / self.batch_size)
        length = self.batches_per_epoch or max(one_pass, self.min_batches_per_epoch)
        sampler = TrainingSampler(length, self._batches_done)
        batches = Batches(train, self.training_batch)
        options = self._loader_options(sampler, self.workers)
        if not self.workers:
            return DataLoader(batches, None, collate_fn=_unchanged, **options)
        fitting = BUNDLE_BYTES // len(pack(batches[0]).block)
        bundle = max(min(fitting, BUNDLE_BATCHES, length // self.workers), 1)
        return BundlingLoader(batches, bundle, collate_fn=pack, persistent_workers=True, **options)

    def val_dataloader(self) -> Any:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> Any:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation_loader("test")

    def state_dict(self) -> dict[str, int]:
        return {"batches": self._batches_done() or 0}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.resumed_at = state_dict["batches"]

    def _batches_done(self) -> int | None:
        if self.trainer is None:
            return None
        # Lightning starts the loader before it restores its step counter.
        return max(self.trainer.global_step * self.trainer.accumulate_grad_batches, self.resumed_at)

    def _evaluation_loader(self, name: str) -> DataLoader | list[DataLoader]:
        if name not in self.splits:
            return []
        split = self.splits[name]
        sampler = evaluation_sampler(len(split.images), self.batch_size, self.rank, self.processes)
        workers = min(self.workers, len(sampler) // WORTH_A_WORKER)
        batches = Batches(split, partial(self.evaluation_batch, name))
        return DataLoader(batches, None, collate_fn=_unchanged, **self._loader_options(sampler, workers))

    def _loader_options(self, sampler: Sampler, workers: int) -> dict[str, Any]:
        return {
            "sampler": sampler,
            "num_workers": workers,
            "pin_memory": self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            "worker_init_fn": self.worker_init,
            "generator": torch.Generator(),
        }

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"trainer": None}  # spawned workers need the data only


def _unchanged(batch: Any) -> Any:
    return batch


def _require_at_least(least: int, name: str, value: object) -> None:
    if not isinstance(value, int) or value < least:
        raise UserError(f"data.{name} must be a whole number from {least} up, not {value!r}")


@lru_cache(maxsize=2)
def _shuffled(seed: int, lap: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, lap]).permutation(count)
