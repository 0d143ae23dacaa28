"""What the tasks that name an image's class share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import one_hot

from deepperm.errors import UserError
from deepperm.metrics.summaries import is_right, mean_average_precision
from deepperm.tasks.evaluation import require_finite


class ClassOutputs(NamedTuple):
    scores: Tensor
    """(images, classes): the greatest is the predicted class."""


class ClassResults(NamedTuple):
    scores: Tensor
    marks: Tensor
    baseline_scores: Tensor | None = None


def class_names(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, int | str):
        raise UserError(f"classes must be a list of names, such as a data set's `classes`, not {classes!r}")
    return list(classes)


def class_marks(labels: Any, classes: int) -> Tensor:
    """A batch's labels as (images, classes). Class numbers become booleans."""
    if isinstance(labels, Tensor) and labels.shape[1:] == (classes,):
        return labels
    if not isinstance(labels, Tensor) or labels.ndim != 1 or labels.is_floating_point():
        found = f"{labels.dtype} {tuple(labels.shape)}" if isinstance(labels, Tensor) else type(labels).__name__
        raise UserError(
            f"a batch to classify is (images, labels), with class numbers (images,) or marks (images, {classes}). "
            f"These labels are {found}"
        )
    if labels.is_cpu and (labels.min() < 0 or labels.max() >= classes):
        raise UserError(f"the task has {classes} classes, numbered from 0, but a batch has {labels.unique().tolist()}")
    return one_hot(labels.long(), classes).bool()


def class_shares(labels: Any, classes: int) -> Tensor:
    """Targets (images, classes) for cross-entropy: an image's classes share equally."""
    marks = class_marks(labels, classes).float().relu()
    return marks / marks.sum(1, keepdim=True).clamp(min=1)


def class_metrics(scores: Tensor, marks: Tensor, baseline_scores: Tensor | None) -> dict[str, float]:
    """Accuracy and mAP of the `scores`, and of the baseline's."""
    metrics = {}
    for prefix, judged in {"": scores, "baseline_": baseline_scores}.items():
        if judged is not None:
            require_finite(judged)
            metrics[f"{prefix}accuracy"] = is_right(judged, marks).double().mean().item()
            metrics[f"{prefix}map"] = mean_average_precision(judged, marks)
    return metrics
