"""Pictures of parts. A part is known by its number within its class."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import resize, resized_crop

from deepperm.reports.figures.sheets import Box, Panel, sheet

CONTEXT = 0.45  # the least side of a crop, as a share of the image's shorter one


def part_crops(images: Any, rows: Sequence[Sequence[tuple[int, list[float], int]]], classes: Sequence[str]) -> Figure:
    """A row of crops for each class. A crop is the number of one of the `images`, a box and a part."""
    panels = [[_in_context(images[index], box, part) for index, box, part in row] for row in rows]
    return sheet(panels, "Each class's top parts, where they respond most in the test images", classes, inches=0.85)


def evidence_panel(
    image: Tensor, heat: Tensor, boxes: Sequence[tuple[list[float], int]], caption: str, right: bool | None = None
) -> Panel:
    """The colour shows where a heat map rises above its median, up to its peak. A box has its part's number."""
    excess = (heat - heat.median()).relu()
    smooth = resize(excess[None] / excess.max().clamp(min=1e-12), list(image.shape[1:]))[0]
    return Panel(image, caption, right, smooth, boxes=[Box(corners, str(part), part) for corners, part in boxes])


def _in_context(image: Tensor, box: list[float], part: int) -> Panel:
    """A box with its surroundings, which the network sees too."""
    extent = torch.tensor(image.shape[:0:-1])
    corners = torch.tensor(box).view(2, 2) * extent
    sides = (corners[1] - corners[0]).max().clamp(min=CONTEXT * extent.min()).minimum(extent).ceil()
    origin = (corners.mean(0) - sides / 2).clamp(min=0).minimum(extent - sides).floor()
    left, top = origin.int().tolist()
    width, height = sides.int().tolist()
    inside = Box(((corners - origin) / sides).flatten().tolist(), "", part)
    return Panel(resized_crop(image, top, left, height, width, [96, 96]), f"part {part}", boxes=[inside])
