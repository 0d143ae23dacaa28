"""Describing an image by the cells of the backbone's map, in one pass for a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepperm.errors import UserError
from deepperm.parts.descriptors import Descriptors, Network, signed_root

CPU_BATCH = 8  # images whose activations stay in the processor's cache


@dataclass(frozen=True)
class CellDescriber:
    """Each cell of the map is a region, and its features are its descriptor. A transformer's cells are its patches.

    Args:
        size: the side of the square to which an image is resized, whatever its shape.
        mixed_precision: run the backbone in bfloat16, on hardware that has it.
    """

    size: int = 196
    mixed_precision: bool = True
    fit: ClassVar[Literal["both"]] = "both"

    def __post_init__(self) -> None:
        if self.size < 1:
            raise UserError(f"size must be a positive number of pixels, not {self.size}")

    def width(self, network: Network) -> int:
        return network.channels

    @torch.no_grad()
    def require(self, network: Network, parts: int, capacity: int) -> None:
        """Refuse a size that the network can't take, or whose map is too small for the parts."""
        cells = network.feature_map(network.mean.new_zeros(1, 3, self.size, self.size))[0, 0].numel()
        if parts * capacity > cells:
            raise UserError(
                f"model.discovery.parts={parts} of capacity {capacity} don't fit in the {cells} cells "
                f"that this backbone has at model.describer.size={self.size}"
            )

    @torch.no_grad()
    def batch(self, network: Network, images: Sequence[Tensor]) -> list[Descriptors]:
        """Describe uint8 images (3, size, size) that are on the network's device."""
        pixels = torch.stack(list(images))
        chunks = pixels.split(CPU_BATCH) if pixels.is_cpu else [pixels]
        return [one for chunk in chunks for one in _describe(*network.map_and_last_layer(chunk))]


def cell_boxes(rows: int, columns: int) -> Tensor:
    """The cells of a grid, row by row, as fractions of the image.

    >>> cell_boxes(1, 2)
    tensor([[0.0000, 0.0000, 0.5000, 1.0000],
            [0.5000, 0.0000, 1.0000, 1.0000]])
    """
    top_left = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    return torch.cat([top_left, top_left + 1], 1) / torch.tensor([columns, rows] * 2)


def _describe(maps: Tensor, last_layers: Tensor) -> list[Descriptors]:
    boxes = cell_boxes(*maps.shape[2:]).to(maps.device)
    cells = maps.float().flatten(2).mT
    wholes = normalize(signed_root(cells.mean(1)))
    last_layers = normalize(signed_root(last_layers.float()))
    columns = normalize(cells, dim=2).half(), wholes, last_layers
    return [Descriptors(descriptors, boxes, *full_image) for descriptors, *full_image in zip(*columns, strict=True)]
