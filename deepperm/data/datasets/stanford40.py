"""Stanford's 40 actions."""

from pathlib import Path
from typing import Any

import numpy as np

from deepperm.data.classes import ClassData
from deepperm.data.datasets.voc_annotations import read_boxes
from deepperm.data.images.cropped import CroppedFiles
from deepperm.data.images.files import ImageFiles
from deepperm.data.images.finding import data_folder, read_list
from deepperm.data.images.reading import image_extent
from deepperm.errors import UserError

MARGIN = 0.25  # of a box's width and height, on each side. What a person acts on lies partly outside their box


class Stanford40(ClassData):
    """The actions of Yao et al. (2011), with the official split.

    Args:
        boxes: cut each image to the acting person's box, with a margin.
        actions: use only so many, the first in the alphabet.
    """

    def __init__(self, root: str | None, boxes: bool = False, actions: int = 40, **options: Any) -> None:
        super().__init__(**options)
        layout = "a folder with JPEGImages/ and ImageSplits/, from http://vision.stanford.edu/Datasets/40actions.html"
        folder = data_folder(root, layout, "JPEGImages", "ImageSplits/train.txt", "ImageSplits/test.txt")
        if actions < 2:
            raise UserError(f"data.actions must be at least 2, not {actions}")
        splits = {name: split for split in ("train", "test") for name in read_list(folder / f"ImageSplits/{split}.txt")}
        chosen = sorted(set(map(_action, splits)))[:actions]
        names = [name for name in splits if _action(name) in chosen]
        files = ImageFiles(folder / "JPEGImages", names, None)
        if boxes:
            data_folder(folder, f"{layout}, and XMLAnnotations/ for data.boxes=true", "XMLAnnotations")
            files = CroppedFiles(files.root, {name: _person(folder, name) for name in names})
        self.divide_classes(files, [[_action(name)] for name in names], np.array([splits[name] for name in names]))


def _action(name: str) -> str:
    """
    >>> _action("riding_a_bike_012.jpg")
    'riding_a_bike'
    """
    return name.rpartition("_")[0]


def _person(folder: Path, name: str) -> list[float]:
    """The first person's box with its margin, in fractions of the image."""
    path = folder / f"XMLAnnotations/{Path(name).stem}.xml"
    boxes = read_boxes(path, image_extent(folder / "JPEGImages" / name), ["person"])["boxes"]
    if not len(boxes):
        raise UserError(f"{path} has no person")
    start, end = boxes[0].split(2)
    margin = MARGIN * (end - start)
    return [*(start - margin).clamp(min=0).tolist(), *(end + margin).clamp(max=1).tolist()]
