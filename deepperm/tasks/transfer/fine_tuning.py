"""Fine-tuning a backbone on images that have one class each."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from deepperm.data.batches import ClassBatch
from deepperm.nn import Backbone
from deepperm.reports.classes import ClassReport
from deepperm.tasks.classes import ClassOutputs, ClassResults, class_marks, class_metrics, class_names, class_shares
from deepperm.tasks.fast_steps import replayable
from deepperm.tasks.schedule import Schedule
from deepperm.tasks.task import Task


class FineTuner(Task[ClassResults]):
    """Trains the backbone and one linear layer by cross-entropy. A plain batch is `(images, labels)`.

    Args:
        control: the same network as it was before its pretraining. It takes the same steps, as the baseline.
        label_smoothing: the share of each label that is spread over all classes.
    """

    objective = "val/accuracy"
    report_class = ClassReport

    def __init__(
        self,
        backbone: Backbone,
        classes: Sequence[str],
        size: int | Sequence[int] | None = None,
        schedule: Schedule | None = None,
        control: Backbone | None = None,
        label_smoothing: float = 0.1,
    ) -> None:
        super().__init__(backbone, schedule, size)
        self.classes = class_names(classes)
        self.label_smoothing = label_smoothing
        self.head = _head(backbone.width, len(classes))
        self.control = None if control is None else self.prepare_backbone(control)
        self.control_head = None if control is None else _head(control.width, len(classes))

    def forward(self, images: Tensor) -> Tensor:
        """Class probabilities (images, classes)."""
        return self.head(self.backbone(images)).softmax(1)

    def compute_loss(self, batch: ClassBatch) -> Tensor:
        return self._loss(self.pixels(batch.images), class_shares(batch.labels, len(self.classes)))

    def infer(self, images: Any) -> ClassOutputs:
        return ClassOutputs(self(self.pixels(images)))

    def evaluate_batch(self, batch: ClassBatch) -> ClassResults:
        scores, *baseline = (logits.softmax(1) for logits in self._logits(self.pixels(batch.images)))
        return ClassResults(scores, class_marks(batch.labels, len(self.classes)), *baseline)

    def compute_metrics(self, results: ClassResults) -> dict[str, float]:
        return class_metrics(*results)

    def _logits(self, images: Tensor) -> list[Tensor]:
        """Of the model, then of any baseline."""
        logits = [self.head(self.backbone(images))]
        if self.control is not None and self.control_head is not None:
            logits.append(self.control_head(self.control(images)))
        return logits

    @replayable
    def _loss(self, images: Tensor, shares: Tensor) -> Tensor:
        """The sum of both networks' losses, so that each gets the gradients that it would get alone."""
        losses = [
            cross_entropy(logits, shares, label_smoothing=self.label_smoothing) for logits in self._logits(images)
        ]
        return torch.stack(losses).sum()


def _head(width: int, classes: int) -> nn.Module:
    """It starts at zero, as the first gradients through a random layer would harm the pretrained features."""
    linear = nn.Linear(width, classes)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return nn.Sequential(nn.LayerNorm(width), linear)
