"""The baseline that parts must beat: a linear SVM on one descriptor of the full image."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn
from torch.nn.functional import normalize

from deepperm.errors import UserError, did_you_mean
from deepperm.parts.svm import fit_svm

DESCRIPTORS = ("last_layer", "pooled")
"""The uncut network's output, and the full image described as a region is. Checkpoints store a place in this list."""
PENALTIES = (0.03, 0.3, 3.0)  # of the ridge that compares them
MARGIN = 1.05  # by which the last layer must win. Where the ridge finds the two level, the SVM prefers the mean


class Baseline(nn.Module):
    """The parts' SVM on a full-image descriptor, which is centred and brought to unit length as their codes are.

    Args:
        costs: the SVM's C, or several for validation to choose from.
        descriptor: one of `DESCRIPTORS`, or "best": the last layer if a ridge regression errs clearly less on it, with
            each image left out in turn, or if the two are one.
    """

    choice: Tensor
    mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, classes: int, costs: Sequence[float] = (1.0,), descriptor: str = "best") -> None:
        super().__init__()
        known = ("best", *DESCRIPTORS)
        if descriptor not in known:
            raise UserError(f"model.baseline can't be {descriptor!r}: {did_you_mean(str(descriptor), known)}")
        self.costs = costs
        self.candidates = DESCRIPTORS if descriptor == "best" else (descriptor,)
        self.register_buffer("choice", torch.tensor(DESCRIPTORS.index(self.candidates[0])))
        # The descriptors differ in width. One zero stands for any number of them until `fit` or a checkpoint sets it.
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("weight", torch.zeros(classes, 1))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_load_state_dict_pre_hook(_take_stored_width)

    @property
    def descriptor(self) -> str:
        """The name of the descriptor that `forward` takes."""
        return DESCRIPTORS[int(self.choice)]

    def forward(self, vector: Tensor) -> Tensor:
        """The classes' scores for one image's descriptor (width,)."""
        return (self.weight * normalize(vector - self.mean, dim=0)).sum(1) + self.bias

    @torch.no_grad()
    def fit(self, describe: Callable[[str], Tensor], targets: Tensor, training: int) -> None:
        """Choose the descriptor and fit the SVM. Images past the first `training` are for validation.

        Args:
            describe: gives all images' descriptors (images, width) of the kind that is named.
            targets: booleans (images, classes).
        """
        vectors = {name: describe(name) for name in self.candidates}
        best = _better(vectors, targets) if len(vectors) > 1 else self.candidates[0]
        self.choice.fill_(DESCRIPTORS.index(best))
        self.mean = vectors[best][:training].mean(0)
        codes = normalize(vectors[best] - self.mean)
        dual, bias = fit_svm(codes @ codes[:training].T, targets, self.costs)
        self.weight = dual @ codes[:training]
        self.bias.copy_(bias)


def _better(vectors: dict[str, Tensor], targets: Tensor) -> str:
    last_layer, pooled = vectors["last_layer"], vectors["pooled"]
    if last_layer.shape == pooled.shape and torch.cosine_similarity(last_layer, pooled).mean() > 0.999:
        return "last_layer"
    wins = MARGIN * _left_out_error(last_layer, targets) < _left_out_error(pooled, targets)
    return "last_layer" if wins else "pooled"


def _left_out_error(vectors: Tensor, targets: Tensor) -> float:
    codes = normalize(vectors - vectors.mean(0))
    return -RidgeCV(PENALTIES).fit(codes.cpu().numpy(), targets.float().cpu().numpy()).best_score_


def _take_stored_width(baseline: Baseline, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    width = len(state_dict.get(f"{prefix}mean", baseline.mean))
    baseline.mean = baseline.mean.new_zeros(width)
    baseline.weight = baseline.weight.new_zeros(len(baseline.bias), width)
