"""What the data sets with labelled objects share."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from deepperm.data.batches import Batch, DetectionBatch
from deepperm.data.split import Split
from deepperm.errors import UserError, did_you_mean, some

OVERHANG = 0.05  # the share of a side by which a box may reach past the image

type Objects = dict[str, Tensor]
"""One image's `boxes` (objects, 4) in fractions of it, `labels` (objects,) from 0, and `difficult` flags."""


def as_objects(
    corners: Sequence[Sequence[float]], labels: Sequence[int], difficult: Sequence[bool], extent: tuple[int, int]
) -> Objects:
    """From `corners` (x0, y0, x1, y1) in the pixels of an image whose width and height are `extent`."""
    boxes = torch.tensor(corners).view(-1, 4) / torch.tensor(extent * 2)
    corners_in_order = (boxes[:, :2] < boxes[:, 2:]).all(1)
    inside_image = ((boxes >= -OVERHANG) & (boxes <= 1 + OVERHANG)).all(1)
    valid = (corners_in_order & inside_image).tolist()
    if not all(valid):
        raise UserError(f"has a box with swapped corners, or outside the image: {corners[valid.index(False)]}")
    return {"boxes": boxes, "labels": torch.tensor(labels).long(), "difficult": torch.tensor(difficult).bool()}


def require_extent(stated: tuple[float, float], extent: tuple[int, int]) -> None:
    """An annotation's width and height must be its image's, or 0. Otherwise its boxes could be in either size."""
    if all(stated) and stated != extent:
        raise UserError("gives the size {:g}×{:g}, but its image is {}×{}".format(*stated, *extent))


def choose_classes(
    found: Collection[str], asked: Sequence[str] | None, learned: Sequence[str] | None, notes: list[str]
) -> list[str]:
    """A stored model's classes, or those that the user has asked for, or all that were found. Case doesn't count."""
    spellings = {name.lower(): name for name in sorted(found, reverse=True)}
    classes = [*map(str, learned or asked or (spellings[name] for name in sorted(spellings)))]
    if not classes:
        raise UserError("the annotations in data.root list no object")
    for name in classes:
        if not learned and name.lower() not in spellings:
            raise UserError(f"data.classes has {name!r}, but no object is one: {did_you_mean(name, found)}")
    if others := sorted(spellings.keys() - {name.lower() for name in classes}):
        notes.append(f"Objects of other classes count as background: {some([spellings[name] for name in others])}")
    return classes


def sample_flips(indices: np.ndarray, random: np.random.Generator | None) -> list[tuple[int, bool]]:
    """Each index, and whether to mirror its image. Without `random`, none is mirrored."""
    return [(index, bool(random and random.random() < 0.5)) for index in indices.tolist()]


def mirrored(pixels: Tensor, flip: bool) -> Tensor:
    return pixels.flip(-1) if flip else pixels


def detection_batch(split: Split, flips: list[tuple[int, bool]]) -> DetectionBatch:
    """From a split whose `targets` are `Objects`."""
    batch: DetectionBatch = Batch([], [])
    for index, flip in flips:
        image = mirrored(split.images[index], flip)
        objects = split.targets[index]
        boxes = objects["boxes"].clone()
        if flip:
            boxes[:, [2, 0]] = 1 - boxes[:, [0, 2]]
        _, height, width = image.shape
        pixels = boxes * torch.tensor([width, height, width, height])
        batch.images.append(image)
        batch.labels.append(objects | {"boxes": pixels, "labels": objects["labels"] + 1})
    return batch
