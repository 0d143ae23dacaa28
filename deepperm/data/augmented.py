"""Data whose training images are varied."""

from typing import Any

from torch import Tensor

from deepperm.data.augment import Augment
from deepperm.data.batches import Batch
from deepperm.data.module import Data
from deepperm.nn.graphs import Graphed


class AugmentedData(Data):
    """The loader samples how `augment` is to change a batch's images, and the training device changes them."""

    def __init__(self, augment: Augment | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.augment = augment
        self._replayed_augment = Graphed(Augment.__call__)

    def training_batch(self, step: int) -> Batch:
        random = self.random_for(step)
        batch = self.sample(step, random)
        if self.augment and isinstance(batch.images, Tensor):
            return batch._replace(augment_draws=self.augment.sample(len(batch.images), random))
        return batch

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        if not self.augment or batch.augment_draws is None:
            return batch
        is_fast = self.trainer is not None and getattr(self.trainer.lightning_module, "run_step", None)
        if is_fast and type(self.augment) is Augment:  # another may have a state
            images = self._replayed_augment(self.augment, batch.images, batch.augment_draws).clone()
        else:
            images = self.augment(batch.images, batch.augment_draws)
        return Batch(images, batch.labels, batch.items)
