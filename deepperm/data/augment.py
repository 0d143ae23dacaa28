"""Random changes to a whole batch at once, on the training device."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def uniform(random: np.random.Generator, *shape: int) -> Tensor:
    """Draws from [-1, 1). The loader makes them, so they don't depend on the device."""
    return torch.from_numpy(2 * random.random(shape, dtype=np.float32) - 1)


def recolour(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Scale three qualities of float images (..., 3, height, width) by factors (...), in one pass."""
    brightness, contrast, saturation = (factor[..., None, None, None] for factor in (brightness, contrast, saturation))
    grey = images.mean(-3, keepdim=True)
    level = grey.mean((-1, -2), keepdim=True) * brightness * (1 - contrast)
    base = torch.addcmul(level, grey, brightness * contrast * (1 - saturation))
    return torch.addcmul(base, images, brightness * contrast * saturation).clamp_(0, 1)


@dataclass(frozen=True)
class Augment:
    """The greatest change of each kind.

    Args:
        zoom: in or out, as a share of the size.
        shift: as a share of the width and height.
        rotation: in degrees.
        flip: mirror half of the images.
        colour: of brightness, contrast and saturation, as a share.
        cells: treat each image as a row of this many cells that change on their own, such as digits.
    """

    zoom: float = 0.0
    shift: float = 0.0
    rotation: float = 0.0
    flip: bool = False
    colour: float = 0.0
    cells: int = 1

    def draw(self, count: int, random: np.random.Generator) -> Tensor:
        return uniform(random, count * self.cells, 8)

    def __call__(self, images: Tensor, draws: Tensor) -> Tensor:
        """Change uint8 images as `draws` say. Returns floats in [0, 1]."""
        if not (self.zoom or self.shift or self.rotation or self.flip or self.colour):
            return images / 255
        cells = images.unflatten(3, (self.cells, -1)).movedim(3, 1).flatten(0, 1) / 255
        zoom, x, y, turn, side, *colour = draws.unbind(1)
        scale, angle = 1 + self.zoom * zoom, math.radians(self.rotation) * turn
        cos, sin = scale * angle.cos(), scale * angle.sin()
        mirror = 1 - 2.0 * (side < 0) * self.flip
        affine = torch.stack([cos * mirror, -sin, 2 * self.shift * x, sin * mirror, cos, 2 * self.shift * y], 1)
        grid = affine_grid(affine.view(-1, 2, 3), list(cells.shape), align_corners=False)
        cells = grid_sample(cells, grid, padding_mode="border", align_corners=False)
        if self.colour:
            cells = recolour(cells, *(1 + self.colour * draw for draw in colour))
        return cells.unflatten(0, (-1, self.cells)).movedim(1, 3).flatten(3)
