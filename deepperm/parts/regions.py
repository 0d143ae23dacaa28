"""Candidate regions of an image, as boxes (x0, y0, x1, y1) in fractions of its width and height."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from deepperm.errors import UserError


@dataclass(frozen=True)
class RandomSquares:
    """Squares of uniformly random size and place. Images of one shape all get the same ones.

    Args:
        count: regions an image.
        smallest: the least side, as a share of the image's shorter side.
        largest: the greatest side, likewise.
    """

    count: int = 1000
    smallest: float = 0.05
    largest: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.count < 1 or not 0 < self.smallest <= self.largest <= 1:
            raise UserError(f"regions need count ≥ 1 and 0 < smallest ≤ largest ≤ 1, unlike {self}")

    def __call__(self, image: Tensor) -> Tensor:
        """Boxes (count, 4) for an image (3, height, width)."""
        draws = torch.rand(self.count, 3, generator=torch.Generator().manual_seed(self.seed))
        extent = torch.tensor([image.shape[2], image.shape[1]])
        sides = (self.smallest + (self.largest - self.smallest) * draws[:, :1]) * extent.min() / extent
        corners = draws[:, 1:] * (1 - sides)
        return torch.cat([corners, corners + sides], 1)


@dataclass(frozen=True)
class SelectiveSearch(RandomSquares):
    """OpenCV's selective search on a copy of at most `size` pixels a side, topped up with random squares."""

    size: int = 320

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (find_spec("cv2") and hasattr(import_module("cv2"), "ximgproc")):
            raise UserError(
                "selective search needs OpenCV's contrib build: uninstall any opencv-python package, "
                "then install deepperm with its `proposals` extra"
            )

    def __call__(self, image: Tensor) -> Tensor:
        import cv2

        small = resize(image, None, max_size=self.size) if max(image.shape[1:]) > self.size else image
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(small.flip(0).permute(1, 2, 0).contiguous().cpu().numpy())
        search.switchToSelectiveSearchFast()
        # OpenCV finds the same boxes each time but shuffles them, so sort before drawing.
        found = torch.as_tensor(search.process()).reshape(-1, 4).unique(dim=0)
        found = found[found[:, 2:].amin(1) >= self.smallest * min(small.shape[1:])]
        found = found[torch.randperm(len(found), generator=torch.Generator().manual_seed(self.seed))]
        boxes = torch.cat([found[:, :2], found[:, :2] + found[:, 2:]], 1) / torch.tensor(small.shape[:0:-1] * 2)
        return torch.cat([boxes, super().__call__(image)])[: self.count]
