"""Mean intersection over union."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

VOID = 255


def pixel_counts(predicted: Tensor, truth: Tensor, classes: int) -> Tensor:
    """Each class's intersection and union (2, classes), without the pixels that are void in `truth`."""
    predicted, truth = predicted[truth != VOID].long(), truth[truth != VOID].long()
    shared = truth[predicted == truth].bincount(minlength=classes)
    return torch.stack([shared, predicted.bincount(minlength=classes) + truth.bincount(minlength=classes) - shared])


def mean_iou(counts: Tensor) -> Tensor:
    """The mean of intersection / union over the classes that occur or are predicted.

    >>> mean_iou(pixel_counts(torch.tensor([0, 1, 1, 1]), torch.tensor([0, 0, 1, VOID]), 3))
    tensor(0.5000)
    """
    return (counts[0] / counts[1]).nanmean()


class MeanIoU(Metric):
    """`mean_iou` of the pixels of all images together, as PASCAL VOC has it."""

    higher_is_better: bool | None = True
    full_state_update: bool | None = False
    counts: Tensor

    def __init__(self, classes: int, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("counts", torch.zeros(2, classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, predicted: Tensor, truth: Tensor) -> None:
        self.counts += pixel_counts(predicted, truth, self.counts.shape[1])

    def compute(self) -> Tensor:
        return mean_iou(self.counts)
