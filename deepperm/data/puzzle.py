"""Turning images into shuffled tiles, such that only its content tells where a tile belongs.

Resizing blurs some pixels more than others, in a pattern that a network learns to read as a position. So
the files are only halved, which blurs all pixels alike, and `Puzzle.resize` gives every cell one pattern.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from deepperm.data.augment import recolour
from deepperm.errors import UserError


@dataclass(frozen=True)
class Puzzle:
    """A grid of square cells, with one tile at a random place in each. Positions count along the rows.

    Args:
        cell: its side in pixels.
        tile: its side in pixels. The rest of the cell is a gap, so edges can't simply be matched.
        colour: in training, the greatest change of each tile's brightness, contrast and saturation.
        grey: in training, the share of puzzles that lose their colour.
        normalise: give every tile the same mean and spread, in training and after it.
    """

    rows: int = 3
    columns: int = 3
    cell: int = 75
    tile: int = 64
    colour: float = 0.0
    grey: float = 0.0
    normalise: bool = False

    DRAWS = 7

    def __post_init__(self) -> None:
        if min(self.rows, self.columns) < 1 or self.length < 2:
            raise UserError(f"rows and columns must give at least two tiles, unlike {self.rows}×{self.columns}")
        if not 0 < self.tile <= self.cell:
            raise UserError(f"tile must be from 1 to cell={self.cell}, not {self.tile}")

    @property
    def length(self) -> int:
        return self.rows * self.columns

    @property
    def extent(self) -> list[int]:
        """The height and width of the images to cut."""
        return [self.rows * self.cell, self.columns * self.cell]

    def split(self, images: Tensor) -> Tensor:
        """The cells (..., length, 3, height, width) of images (..., 3, rows · height, columns · width)."""
        pixels = images.movedim(-3, -1)  # copies keep the channels last, which is twice as fast to resize
        grid = pixels.unflatten(-2, (self.columns, -1)).unflatten(-4, (self.rows, -1))
        return grid.transpose(-4, -3).flatten(-5, -4).movedim(-1, -3)

    def join(self, cells: Tensor) -> Tensor:
        """The image of one puzzle's cells (length, 3, height, width): the reverse of `split`."""
        grid = cells.unflatten(0, (self.rows, self.columns))
        return grid.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)

    def resize(self, image: Tensor) -> Tensor:
        """Bring an image of whole cells to `extent`. Each cell is resized alone, so all have the same borders."""
        return self.join(resize(self.split(image), [self.cell, self.cell]))

    def cut(self, images: Tensor, draws: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Shuffled float tiles (batch, length, 3, tile, tile) of uint8 images, and where each belongs.

        `draws` (batch, length, DRAWS) are uniform in [-1, 1).
        """
        positions = draws[..., 0].argsort(1)
        slack = self.cell - self.tile
        jitter = ((draws[..., 1:3] + 1) / 2 * (slack + 1)).long().clamp(max=slack)
        top, left = (
            positions // self.columns * self.cell + jitter[..., 0],
            positions % self.columns * self.cell + jitter[..., 1],
        )
        windows = images.unfold(2, self.tile, 1).unfold(3, self.tile, 1)
        tiles = windows[torch.arange(len(images), device=images.device)[:, None], :, top, left].float().div_(255)
        if training and (self.colour or self.grey):
            brightness, contrast, saturation = (1 + self.colour * draws[..., 3:6]).unbind(2)
            tiles = recolour(tiles, brightness, contrast, saturation * (draws[:, :1, 6] >= 2 * self.grey - 1))
        return tiles, positions

    def prepare(self, tiles: Tensor) -> Tensor:
        """Float tiles as the backbone gets them."""
        if not self.normalise:
            return tiles
        standard = torch.nn.functional.instance_norm(tiles.flatten(0, -4))
        return standard.view_as(tiles).mul_(0.225).add_(0.45)  # what a photo has, before the backbone normalises
