"""Where a class's score comes from: which parts, and which regions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from deepperm.parts.descriptors import overlaps

MOST_HEAT_CELLS = 32  # on a side


class PartScores(NamedTuple):
    """What a classifier makes of one image. Parts count through all classes."""

    scores: Tensor
    """(classes,)"""
    weights: Tensor
    """(classes, parts): how much each class makes of each part's finds."""
    finds: Tensor
    """(parts, regions): what each part has found in each region."""
    peaks: Tensor
    """(parts,): each part's greatest response."""
    boxes: Tensor
    """(parts, 4): where that is, in fractions of the image."""

    def evidence(self, label: int) -> Tensor:
        """(parts, regions): what each adds to a class's score. The rest of it comes from the image as a whole."""
        return self.weights[label, :, None] * self.finds


def heat_map(evidence: Tensor, boxes: Tensor, score: Tensor) -> Tensor:
    """A square grid over the image that adds up to `score`, with about a cell for each region.

    Each region's `evidence` is spread evenly over its box, and the rest of the score over the image.

    >>> boxes = torch.tensor([[0, 0, 0.5, 0.5]] * 4)
    >>> heat_map(torch.ones(4), boxes, torch.tensor(8.0))
    tensor([[5., 1.],
            [1., 1.]])
    """
    side = min(round(math.sqrt(len(boxes))), MOST_HEAT_CELLS)
    in_rows = overlaps(boxes[:, 1], boxes[:, 3], side)
    in_columns = overlaps(boxes[:, 0], boxes[:, 2], side)
    return in_rows.T * evidence @ in_columns + (score - evidence.sum()) / side**2


def extents(responses: Tensor, boxes: Tensor) -> Tensor:
    """For each part's `responses` (parts, regions), a box around those that are nearer the greatest than the mean."""
    halfway = (responses.amax(1, keepdim=True) + responses.mean(1, keepdim=True)) / 2
    weights = (responses - halfway).clamp(min=1e-12)
    weights = weights / weights.sum(1, keepdim=True)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    sides = boxes[:, 2:] - boxes[:, :2]
    middle = weights @ centres
    # An even spread over a length has the variance length² / 12.
    variance = weights @ (centres.square() + sides.square() / 12) - middle.square()
    half_sides = (3 * variance.clamp(min=0)).sqrt()
    return torch.cat([middle - half_sides, middle + half_sides], 1).clamp(0, 1)
