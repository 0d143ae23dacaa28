"""What every task shares: optimisation, evaluation that doesn't depend on the processes, and prediction."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch import Tensor
from torch.optim import Optimizer
from torchvision.transforms.v2.functional import resize

from deepperm.columns import take
from deepperm.data.batches import Batch, Items, plain_batch
from deepperm.data.images.files import stack
from deepperm.data.images.in_memory import as_images
from deepperm.errors import ScoresError, UserError, some
from deepperm.metrics.intervals import DIAGNOSTICS, Estimate, jackknife
from deepperm.nn import Backbone
from deepperm.nn.speed import MEMORY_FORMAT
from deepperm.reports import Report, predict
from deepperm.tasks.evaluation import Collector, Evaluation, require_finite
from deepperm.tasks.processes import Processes
from deepperm.tasks.saving import Saveable
from deepperm.tasks.schedule import Schedule, StoredSchedule


class Task[Results](Saveable, ABC):
    """An ordinary LightningModule. A subclass defines the four abstract methods, and names its `objective`.

    A batch is `images`, `(images, labels)` or a `Batch`. Evaluation and prediction run in float32 whatever the
    training's precision, so they agree.

    Args:
        size: the side, or the height and width, to which `pixels` brings images. Left out, the first batch's.
    """

    objective: str
    """The validation metric that says which weights or settings are best, such as "val/accuracy". More is better."""
    report_class: type[Report] = Report
    """Makes the tables and figures."""
    calibration: tuple[str, ...] = ()
    """The names of the submodules that `calibrate` fits."""

    def __init__(
        self, backbone: Backbone, schedule: Schedule | None = None, size: int | Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.schedule = schedule or Schedule()
        self.size = (size, size) if isinstance(size, int) else size and tuple(size)
        self.backbone = self.prepare_backbone(backbone)
        self.evaluations: dict[str, Evaluation[Results]] = {}
        """The latest under "val" and "test"."""
        self.run_step: Callable[..., Any] | None = None
        """Runs the `replayable` methods while `FastSteps` is at work."""
        self._collectors: dict[int, Collector] = {}
        self._schedule_steps: float | None = None
        self._stored_schedule: StoredSchedule | None = None

    @abstractmethod
    def compute_loss(self, batch: Batch) -> Tensor:
        """One number to minimise."""

    @abstractmethod
    def infer(self, images: Any) -> Any:
        """What `predict_step` returns for a batch's images: a named tuple of columns, with an entry for each."""

    @abstractmethod
    def evaluate_batch(self, batch: Batch) -> Results:
        """What the metrics need of each image, its labels too: a named tuple of columns."""

    @abstractmethod
    def compute_metrics(self, results: Results) -> dict[str, float]:
        """From the results of a whole split, which are on the CPU. They are logged under val/ or test/."""

    def prepare_backbone(self, backbone: Backbone) -> Backbone:
        """Check that it takes the task's `size`, and freeze the layers that the schedule doesn't train."""
        if not isinstance(backbone, Backbone):
            raise UserError(f"backbone must be a deepperm.nn.Backbone, which can wrap your {type(backbone).__name__}")
        if self.schedule.trained_share < 1:
            backbone.freeze_first(1 - self.schedule.trained_share)
        if self.size:
            backbone.require_size(self.size)
        return backbone.to(memory_format=MEMORY_FORMAT)

    def calibrate(self, results: Results) -> None:
        """Fit whatever turns scores into confidences or values. Each validation calls this before its metrics."""

    def estimate(self, results: Results, groups: np.ndarray) -> dict[str, Estimate]:
        """`compute_metrics`, with each one's standard error. `groups` are those of the results' `Items`."""
        return jackknife(lambda rows: self.compute_metrics(take(results, rows)), groups)

    def estimates(self, stage: str = "test") -> dict[str, Estimate]:
        """The metrics of the latest "val" or "test" under their keys, with what their intervals follow from."""
        results, items, _ = self.evaluations[stage]
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return {
                f"{prefix}/{name}": estimate
                for prefix, rows in _with_and_without_copies(stage, items).items()
                for name, estimate in self.estimate(take(results, rows), items.groups[rows]).items()
                if name not in DIAGNOSTICS
            }

    def predict(self, images: Any, batch_size: int = 32, **options: Any) -> pd.DataFrame:
        """A row for each image, as `deepperm-predict` writes it.

        Args:
            images: a file, a folder, a list of files, PIL images, or a tensor (images, 3, height, width).
            options: `skip_bad`, `pixel_range` and, for puzzles, `tiles`, `grid`, `turned` and `gap`.
        """
        modes = {module: module.training for module in self.modules()}
        try:
            prediction = predict(self, images, batch_size=batch_size, **options)
        finally:  # a callback may predict in the middle of training
            for module, mode in modes.items():
                module.training = mode
        if prediction.skipped:
            warnings.warn(f"Skipped {len(prediction.skipped):,}: {some(prediction.skipped, 100)}", stacklevel=2)
        return prediction.table

    def as_batch(self, batch: Any, batch_idx: int = 0) -> Batch:
        """What a DataLoader gives, as a `Batch`. Only an epoch's first is checked, as that waits for the device."""
        if batch_idx == 0 and self.backbone.mean.element_size() < 4:
            raise UserError("the weights must stay in float32: choose a mixed precision, such as bf16-mixed")
        return batch if isinstance(batch, Batch) else plain_batch(batch, check=batch_idx == 0)

    def pixels(self, images: Any) -> Tensor:
        """A batch's images as one tensor (images, channels, *size) on the model's device."""
        if not isinstance(images, Tensor):
            images = stack(as_images(images).resized(self.size)).to(self.device)
        if self.size is None and self.training:
            self.size = tuple(images.shape[2:])
        return images if self.size in (None, images.shape[2:]) else resize(images, list(self.size))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        try:
            loss = self.compute_loss(self.as_batch(batch, batch_idx))
        except ScoresError as error:
            error.add_note("Training has diverged: lower the learning rate.")
            raise
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._collect(self.as_batch(batch, batch_idx), self.trainer.val_dataloaders, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._collect(self.as_batch(batch, batch_idx), self.trainer.test_dataloaders, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        with torch.autocast(self.device.type, enabled=False):
            return self.infer(self.as_batch(batch, batch_idx).images)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def on_validation_end(self) -> None:
        self._require_logged("on_validation_epoch_end")

    def on_test_end(self) -> None:
        self._require_logged("on_test_epoch_end")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not self.training:  # Lightning would train a loaded model in evaluation mode
            self.train()
        self._stored_schedule = None
        self._collectors = {}  # an interrupted evaluation leaves its own behind

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["schedule_steps"] = self._schedule_steps

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._stored_schedule = StoredSchedule.of(checkpoint)

    def configure_optimizers(self) -> Any:
        in_backbone = {one for child in self.children() if isinstance(child, Backbone) for one in child.parameters()}
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = self.schedule.make_optimizer(
            [parameter for parameter in trained if parameter not in in_backbone],
            [parameter for parameter in trained if parameter in in_backbone],
        )
        steps = self.trainer.estimated_stepping_batches
        scheduler = self.schedule.scheduler(optimizer, steps)
        if self._stored_schedule:
            self._stored_schedule.refit(scheduler, steps)
        self._schedule_steps = steps
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning refuses to clip for a fused optimizer in mixed precision, as it leaves the gradients scaled."""
        precision = self.trainer.precision_plugin
        if type(precision) is MixedPrecision and gradient_clip_val and optimizer.defaults.get("fused"):
            if precision.scaler is not None:
                precision.scaler.unscale_(optimizer)
            clip = precision.clip_grad_by_value if gradient_clip_algorithm == "value" else precision.clip_grad_by_norm
            clip(optimizer, gradient_clip_val)
        else:
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def _collect(self, batch: Batch, loaders: Any, number: int) -> None:
        if number not in self._collectors:
            loaders = list(loaders.values()) if isinstance(loaders, dict) else loaders
            loader = loaders[number] if isinstance(loaders, list | tuple) else loaders
            self._collectors[number] = Collector(loader, Processes.of(self.trainer))
        collector = self._collectors[number]
        items = batch.items or collector.next_items(len(batch.images))
        with torch.autocast(self.device.type, enabled=False):
            collector.add(items, self.evaluate_batch(batch._replace(items=items)))

    def _log_metrics(self, stage: str) -> None:
        """A second DataLoader's metrics go under val_1/ or test_1/, and so on."""
        require_finite(*self.parameters(), *self.buffers())
        collectors = self._collectors
        self._collectors = {}
        for number, collector in collectors.items():
            name = f"{stage}_{number}" if number else stage
            items, results = collector.finish()
            if name == "val" and not self.trainer.sanity_checking:
                self.calibrate(results)
            metrics = {
                f"{prefix}/{key}": float(value)
                for prefix, rows in _with_and_without_copies(name, items).items()
                for key, value in self.compute_metrics(take(results, rows)).items()
            }
            self.evaluations[name] = Evaluation(results, items, metrics)
            exact = torch.float32 if self.device.type == "mps" else torch.float64
            for key, value in metrics.items():  # all processes have the same value, and its maximum isn't rounded
                tensor = torch.tensor(value, dtype=exact, device=self.device)
                self.log(key, tensor, prog_bar=key == self.objective, sync_dist=True, reduce_fx="max")

    def _require_logged(self, hook: str) -> None:
        if self._collectors:
            raise UserError(f"{type(self).__name__}.{hook} must call super().{hook}(), which logs the task's metrics")


def _with_and_without_copies(name: str, items: Items) -> dict[str, np.ndarray]:
    """The rows that each prefix of the metrics stands for."""
    seen = items.seen_in_training
    parts = {} if seen.all() else {name: np.flatnonzero(~seen)}
    return parts | ({f"{name}_with_copies": np.arange(len(seen))} if seen.any() else {})
