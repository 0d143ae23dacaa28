"""What a task may ask of a network."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from deepperm.errors import UserError
from deepperm.nn.speed import MEMORY_FORMAT
from deepperm.storage.blueprint import Rebuildable
from deepperm.storage.cache import hash_weights

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone(Rebuildable, nn.Module):
    """What every job asks of a network. To add your own, subclass this and pass it your `network`.

    Images are (batch, 3, height, width), as uint8 or as floats in [0, 1].

    Args:
        network: maps normalised images to a feature map, unless `extract` is overridden.
        channels: the depth of that map.
        grid: the vector is the map, averaged over this many rows and columns of cells and flattened.
        frozen: keep the weights and batch statistics as they are.
    """

    mean: Tensor
    std: Tensor
    patch = 1
    """Sides that are multiples of this are covered exactly by the map."""
    input_size = 224
    """The side of the square images that suit `last_layer`."""
    only_size: int | None = None
    """The side of its images, if the network takes no other."""
    crop_share = 1.0
    """The share of an image's short side that such a square, cut from its centre, should cover."""

    def __init__(
        self,
        network: nn.Module,
        channels: int,
        grid: Sequence[int] = (1, 1),
        frozen: bool = False,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        if len(grid) != 2 or min(grid) < 1:
            raise UserError(f"grid must be a positive number of rows and of columns, such as [2,2], not {grid}")
        self.network: Any = network.requires_grad_(False) if frozen else network
        self.channels = channels
        self.grid = (grid[0], grid[1])
        self.frozen = frozen
        self.width = channels * grid[0] * grid[1]
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        """One vector an image: (batch, width)."""
        return self.pool(self.feature_map(images))

    def feature_map(self, images: Tensor) -> Tensor:
        """(batch, channels, rows, columns)."""
        return self.extract(self.normalise(images))

    def last_layer(self, images: Tensor) -> Tensor:
        """One vector an image from the end of the network, even if the map is taken from an earlier stage."""
        return self(images)

    def map_and_last_layer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`feature_map` and `last_layer`. A subclass may get both from one pass."""
        return self.feature_map(images), self.last_layer(images)

    def extract(self, normalised: Tensor) -> Tensor:
        feature_map = self.network(normalised)
        if feature_map.ndim != 4:
            raise UserError(
                f"a Backbone's network must give a map (batch, depth, rows, columns), not {tuple(feature_map.shape)}: "
                "cut off its pooling and classifier, or use deepperm.nn.Timm"
            )
        return feature_map

    def pool(self, feature_map: Tensor) -> Tensor:
        cells = feature_map if feature_map.shape[2:] == self.grid else adaptive_avg_pool2d(feature_map, self.grid)
        return cells.flatten(1)

    def normalise(self, images: Tensor) -> Tensor:
        self.require_size(images.shape[2:])
        scale = 1 if images.is_floating_point() else 255
        return (images - self.mean * scale).div_(self.std * scale).contiguous(memory_format=MEMORY_FORMAT)

    def require_size(self, size: Sequence[int]) -> None:
        if self.only_size and set(size) != {self.only_size}:
            raise UserError(
                f"this backbone takes only images of {self.only_size}×{self.only_size} pixels, "
                f"not {size[1]}×{size[0]}: set the size of the images or tiles to that, or choose another backbone"
            )

    def freeze(self) -> None:
        self.frozen = True
        self.requires_grad_(False).eval()

    def freeze_first(self, share: float) -> None:
        """Keep the weights of this share of the layers as they are, from the input on. That spares their gradients."""
        layers = self.layers_in_order()
        for layer in layers[: round(share * len(layers))]:
            for parameter in layer:
                parameter.requires_grad_(False)

    def layers_in_order(self) -> list[list[nn.Parameter]]:
        """The parameters of each layer, from the input to the output."""
        return [parameters for child in self.network.children() if (parameters := list(child.parameters()))]

    def late_block(self) -> nn.Module | None:
        """For saliency: a transformer's block, whose output (images, tokens, depth) ends with the patches."""
        return None

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    @torch.no_grad()
    def measure_stride(self) -> int:
        """The pixels between neighbouring cells of the map.

        An image's side over the map's would be wrong for networks that pad or lose a border, as ViTs and AlexNet
        do. So this counts the columns that the map gains when the image gets wider.
        """
        added = 1344  # 64 · 21, a multiple of every usual stride
        was_training = self.training
        self.eval()
        narrow = self.feature_map(self.mean.new_zeros(1, 3, 224, 224))
        wide = self.feature_map(self.mean.new_zeros(1, 3, 224, 224 + added))
        self.train(was_training)
        gained = wide.shape[3] - narrow.shape[3]
        if gained < 1:
            raise UserError("the backbone's map doesn't grow with the image, so it has no stride: choose another")
        return round(added / gained)

    def recipe(self) -> dict[str, Any]:
        """How to build `network` without deepperm."""
        return {"library": "custom", "name": type(self).__qualname__}

    def fingerprint(self) -> str:
        """A hash of the architecture and the weights."""
        return hash_weights(self, repr((self, self.grid, self.recipe())))
