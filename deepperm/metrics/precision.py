"""Average precision as PASCAL VOC defines it, for labels and for boxes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat
from torchvision.ops import box_iou

from deepperm.errors import UserError

RULES = ("step", "voc12", "voc07")


def average_precision(scores: Tensor, hits: Tensor, positives: int, rule: str = "step") -> float:
    """The area under the precision-recall curve of `scores`, of which `hits` marks the right ones.

    "step" takes the precision as it is at each hit. "voc12" takes the best precision at that recall
    or beyond, and "voc07" averages that over the 11 recalls 0, 0.1, ..., 1. Equal scores enter together.

    >>> average_precision(torch.tensor([3.0, 2, 1]), torch.tensor([False, True, True]), 2, "voc12")
    0.6666666666666666
    """
    if rule not in RULES:
        raise UserError(f"rule must be one of {RULES}, not {rule!r}")
    if not len(scores):
        return 0.0
    order = scores.argsort(descending=True)
    seen = scores[order].unique_consecutive(return_counts=True)[1].cumsum(0)
    found = hits[order].cumsum(0)[seen - 1].double()
    precision = found / seen
    if rule != "step":
        precision = precision.flip(0).cummax(0).values.flip(0)
    if rule == "voc07":
        return sum(precision.where(10 * found >= tenth * positives, 0).max().item() for tenth in range(11)) / 11
    return (precision @ found.diff(prepend=found.new_zeros(1))).item() / positives


def match_boxes(found: dict[str, Tensor], truth: dict[str, Tensor], overlap: float = 0.5) -> Tensor:
    """Judge one image's detections: 1 for a hit, 0 for a miss or a repeat, -1 on a difficult object."""
    verdicts = torch.zeros_like(found["labels"])
    if not len(truth["labels"]):
        return verdicts
    same_class = found["labels"][:, None] == truth["labels"]
    best, nearest = (box_iou(found["boxes"], truth["boxes"]) * same_class).max(1)
    taken = set()
    for index in found["scores"].argsort(descending=True, stable=True).tolist():
        if best[index] >= overlap:
            target = int(nearest[index])
            verdicts[index] = -1 if truth["difficult"][target] else int(target not in taken)
            taken.add(target)
    return verdicts


class _ClassMean(Metric):
    """The mean AP over the classes that occur."""

    higher_is_better: bool | None = True
    full_state_update: bool | None = False
    scores: list[Tensor]
    classes: list[Tensor]
    verdicts: list[Tensor]
    positives: list[Tensor]

    def __init__(self, rule: str = "step", **options: Any) -> None:
        super().__init__(**options)
        self.rule = rule
        for name in "scores", "classes", "verdicts", "positives":
            self.add_state(name, [], dist_reduce_fx="cat")

    def add(self, scores: Tensor, classes: Tensor, verdicts: Tensor, positives: Tensor) -> None:
        self.scores.append(scores[verdicts >= 0])
        self.classes.append(classes[verdicts >= 0])
        self.verdicts.append(verdicts[verdicts >= 0])
        self.positives.append(positives)

    def compute(self) -> Tensor:
        scores, classes, verdicts = map(dim_zero_cat, (self.scores, self.classes, self.verdicts))
        present, counts = dim_zero_cat(self.positives).unique(return_counts=True)
        values = [
            average_precision(scores[classes == label], verdicts[classes == label] > 0, int(count), self.rule)
            for label, count in zip(present, counts, strict=True)
        ]
        return torch.tensor(values or [0.0], dtype=torch.float64).mean()


class MeanAveragePrecision(_ClassMean):
    """mAP of scores (images, classes) against labels that are 1, 0, or -1 to leave the image out of that class."""

    def update(self, scores: Tensor, labels: Tensor) -> None:
        classes = torch.arange(scores.shape[1], device=scores.device).expand_as(scores)
        self.add(scores, classes, labels.long(), classes[labels > 0])


class VOCDetectionAP(_ClassMean):
    """mAP at an overlap of 0.5. Difficult objects need not be found, and finding them is no error.

    An image's detections hold `boxes`, `scores` and `labels`; its truth `boxes`, `labels` and `difficult`.
    """

    def update(self, detections: Sequence[dict[str, Tensor]], truths: Sequence[dict[str, Tensor]]) -> None:
        for found, truth in zip(detections, truths, strict=True):
            self.add(found["scores"], found["labels"], match_boxes(found, truth), truth["labels"][~truth["difficult"]])
