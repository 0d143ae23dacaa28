"""PASCAL VOC's annotation files and masks.

An annotation is an XML file that lists an image's objects, each with its class and its box. An object is marked as
difficult if it is hard to recognise, and VOC's metrics then ignore it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from deepperm.data.batches import VOID
from deepperm.data.images.reading import naming
from deepperm.data.objects import Objects, as_objects, require_extent
from deepperm.errors import UserError

CLASSES = [
    *["aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"],
    *["dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"],
]
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Object(NamedTuple):
    name: str
    is_difficult: bool
    element: ElementTree.Element


def read_names(path: Path) -> set[str]:
    """The classes of an image's objects."""
    return {one.name for one in _parse(path)[1]}


def read_classes(path: Path, classes: Sequence[str] = CLASSES) -> list[int]:
    """For each class: 1 if the image shows it, 0 if it doesn't, and -1 if all of its objects are difficult."""
    presence = [0] * len(classes)
    for label, one in _labelled(_parse(path)[1], classes):
        if not one.is_difficult:
            presence[label] = 1
        elif presence[label] == 0:
            presence[label] = -1
    return presence


def read_boxes(path: Path, extent: tuple[int, int], classes: Sequence[str] = CLASSES) -> Objects:
    """The objects of these `classes`, in an image whose width and height are `extent`."""
    root, objects = _parse(path)
    labelled = _labelled(objects, classes)
    try:
        require_extent((float(root.findtext("size/width") or 0), float(root.findtext("size/height") or 0)), extent)
        corners = [_corners(one.element) for _, one in labelled]
        return as_objects(corners, [label for label, _ in labelled], [one.is_difficult for _, one in labelled], extent)
    except UserError as error:
        raise UserError(f"{path} {error}") from None
    except ValueError as error:
        raise UserError(f"{path} is not a VOC annotation ({error})") from None


def read_mask(path: Path, classes: int = len(CLASSES)) -> np.ndarray:
    """Each pixel's class (height, width), from 1. The background is 0, and 255 is void: a pixel without a label."""
    with naming(path), Image.open(path) as file:
        if file.mode not in ("P", "L"):
            raise UserError("holds colours, not palette indices")
        mask = np.array(file)
    unknown = mask[(mask > classes) & (mask != VOID)]
    if len(unknown):
        raise UserError(f"{path} holds the value {unknown[0]}, but data.classes has 1 to {classes}, with 0 and {VOID}")
    return mask


def _parse(path: Path) -> tuple[ElementTree.Element, list[_Object]]:
    try:
        root = ElementTree.parse(path).getroot()
        objects = [
            _Object(element.findtext("name", "").strip(), int(element.findtext("difficult") or 0) != 0, element)
            for element in root.findall("object")  # a person's parts lie one level deeper
        ]
    except FileNotFoundError:
        raise UserError(f"{path} is missing") from None
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is not a VOC annotation ({error})") from None
    if not all(one.name for one in objects):
        raise UserError(f"{path} is not a VOC annotation (an object has no name)")
    return root, objects


def _labelled(objects: list[_Object], classes: Sequence[str]) -> list[tuple[int, _Object]]:
    numbers = {name.lower(): number for number, name in enumerate(classes)}
    return [(numbers[one.name.lower()], one) for one in objects if one.name.lower() in numbers]


def _corners(element: ElementTree.Element) -> list[float]:
    """VOC counts pixels from 1 and includes both ends."""
    x0, y0, x1, y1 = (float(element.findtext(f"bndbox/{corner}", "")) for corner in CORNERS)
    return [x0 - 1, y0 - 1, x1, y1]
