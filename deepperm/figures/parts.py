"""Pictures of parts."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import resized_crop

from deepperm.figures.sheets import Box, Panel, in_rows, sheet


def part_crops(images: Any, rows: Sequence[Sequence[tuple[int, list[float], str]]], classes: Sequence[str]) -> Figure:
    """A row of crops for each class. A crop is the number of one of the `images`, a box and a caption."""
    panels = [[Panel(_crop(images[index], box), caption) for index, box, caption in row] for row in rows]
    return sheet(panels, "Each class's top parts, where they respond most in the test images", classes, inches=0.85)


def boxed_images(
    images: Sequence[Tensor], captions: Sequence[str], boxes: Sequence[Sequence[tuple[list[float], str]]]
) -> Figure:
    panels = [
        Panel(image, caption, boxes=[Box(corners, label, k) for k, (corners, label) in enumerate(own)])
        for image, caption, own in zip(images, captions, boxes, strict=True)
    ]
    return sheet(in_rows(panels, 4), "The predicted class, and the parts that did most to decide it", inches=2.4)


def _crop(image: Tensor, box: list[float]) -> Tensor:
    x0, y0, x1, y1 = (int(corner * side) for corner, side in zip(box, image.shape[:0:-1] * 2, strict=True))
    return resized_crop(image, y0, x0, max(y1 - y0, 1), max(x1 - x0, 1), [96, 96])
