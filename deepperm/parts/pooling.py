"""Average pooling of a feature map over boxes."""

import torch
from torch import Tensor

from deepperm.assignment.products import inner_products


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Average a map (d, height, width) over fractional boxes (regions, 4), weighting each cell by its overlap.

    >>> pool_boxes(torch.tensor([[[1.0, 4.0]]]), torch.tensor([[0, 0, 0.75, 1]]))
    tensor([[2.]])
    """
    _, height, width = feature_map.shape
    across, down = _overlaps(boxes[:, 0], boxes[:, 2], width), _overlaps(boxes[:, 1], boxes[:, 3], height)
    return inner_products((down[:, :, None] * across[:, None, :]).flatten(1), feature_map.flatten(1))


def _overlaps(low: Tensor, high: Tensor, cells: int) -> Tensor:
    edges = torch.linspace(0, 1, cells + 1, device=low.device)
    return edges.clamp(low[:, None], high[:, None]).diff() / (high - low)[:, None]
