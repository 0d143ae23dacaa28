"""PASCAL VOC 2007 and 2012 (Everingham et al.), as distributed."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from deepperm.data.files import ImageFiles, data_folder, read_list
from deepperm.data.images import Fit
from deepperm.data.module import Batch, Data, Split
from deepperm.data.splits import carve

CLASSES = [
    *["aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"],
    *["dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"],
]


def read_objects(path: Path) -> dict[str, Tensor]:
    """An annotation's `boxes` as fractions of the image, `labels` from 0, and `difficult` flags."""
    try:
        root = ElementTree.parse(path).getroot()
        objects = root.findall("object")  # a person's parts lie one level deeper
        corners = [
            [float(o.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")] for o in objects
        ]
        extent = [float(root.findtext(f"size/{key}", "")) for key in ("width", "height")]
        labels = [CLASSES.index(o.findtext("name", "").strip().lower()) for o in objects]
        difficult = [bool(int(o.findtext("difficult") or 0)) for o in objects]
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(f"{path} is not a VOC annotation ({error})") from None
    # VOC counts pixels from 1 and includes both ends.
    boxes = (torch.tensor(corners).view(-1, 4) - torch.tensor([1, 1, 0, 0])) / torch.tensor(extent * 2)
    return {"boxes": boxes, "labels": torch.tensor(labels).long(), "difficult": torch.tensor(difficult).bool()}


class VOC(Data):
    """One year's images.

    Args:
        root: VOCdevkit/VOC<year>, or a folder one or two above it.
        year: left out, the one that is there; of both, 2007, or 2012 for segmentation.
        train: the list to train on: by default trainval in 2007 and train in 2012.
        test: the list to test on: by default test in 2007 and val in 2012, whose test labels are secret.
        flip: mirror half of the training images.
    """

    lists, years = "Main", (2007, 2012)
    fit: Fit = "both"

    def __init__(
        self,
        root: str | None,
        size: int,
        year: int | None = None,
        train: str | None = None,
        test: str | None = None,
        flip: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        layout = (
            "VOCdevkit/VOC2007 or VOC2012, with JPEGImages/ and ImageSets/, from http://host.robots.ox.ac.uk/pascal/VOC"
        )
        top = data_folder(root, layout)
        places = [top / above / f"VOC{y}" for y in ([year] if year else self.years) for above in ("VOCdevkit", "")]
        self.folder = data_folder(next(filter(Path.is_dir, places), top), layout, "JPEGImages")
        self.year, self.flip = year or (2007 if "2007" in self.folder.resolve().name else 2012), flip
        train, test = (
            train or ("trainval" if self.year == 2007 else "train"),
            test or ("test" if self.year == 2007 else "val"),
        )
        lists = [f"ImageSets/{self.lists}/{name}.txt" for name in (train, test)]
        data_folder(self.folder, layout, *lists)
        training, testing = (np.array(read_list(self.folder / name)) for name in lists)
        aside = carve(self.validation, np.zeros(len(training)))
        self.splits = {
            name: Split(
                ImageFiles(self.folder / "JPEGImages", [f"{i}.jpg" for i in ids], size, self.fit),
                self.read(ids.tolist()),
            )
            for name, ids in {"train": training[~aside], "val": training[aside], "test": testing}.items()
            if len(ids)
        }
        self.facts = {"classes": CLASSES, "size": size}

    def read(self, ids: list[str]) -> Any:
        return [read_objects(self.folder / f"Annotations/{name}.xml") for name in ids]

    def mirrored(self, indices: np.ndarray, random: np.random.Generator | None) -> list[tuple[int, bool]]:
        return [(index, bool(self.flip and random and random.random() < 0.5)) for index in indices.tolist()]


class VOCClassification(VOC):
    """`targets` (images, classes) are 1, 0, or -1 where all of a class's objects are difficult."""

    def read(self, ids: list[str]) -> Tensor:
        targets = torch.zeros(len(ids), len(CLASSES), dtype=torch.int64)
        for row, objects in zip(targets, super().read(ids), strict=True):
            row[objects["labels"]] = -1
            row[objects["labels"][~objects["difficult"]]] = 1
        return targets

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> Batch:
        images = [split.images[index].flip([2] * flip) for index, flip in self.mirrored(indices, random)]
        return {"images": torch.stack(images), "targets": split.targets[indices]}


class VOCDetection(VOC):
    """Lists of images, whose shorter side is `size`, and of their objects."""

    fit = "short"

    def __init__(self, root: str | None, size: int, **options: Any) -> None:
        super().__init__(root, size, **options)
        self.facts["rule"] = "voc07" if self.year == 2007 else "voc12"

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> Batch:
        batch: Batch = {"images": [], "targets": []}
        for index, flip in self.mirrored(indices, random):
            objects = split.targets[index]
            boxes = objects["boxes"].clone()
            if flip:
                boxes[:, [2, 0]] = 1 - boxes[:, [0, 2]]
            batch["images"].append(split.images[index].flip([2] * flip))
            batch["targets"].append(objects | {"boxes": boxes})
        return batch


class VOCSegmentation(VOC):
    """Square images with masks: 0 is background and 255 void. Evaluation keeps each mask's own size."""

    lists, years = "Segmentation", (2012, 2007)

    def read(self, ids: list[str]) -> list[Path]:
        masks = [f"SegmentationClass/{name}.png" for name in ids]
        data_folder(self.folder, "a VOC folder with a mask for each listed image", *masks)
        return [self.folder / mask for mask in masks]

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> Batch:
        images, masks = [], []
        for index, flip in self.mirrored(indices, random):
            images.append(split.images[index].flip([2] * flip))
            with Image.open(split.targets[index]) as file:
                if file.mode not in ("P", "L"):
                    raise ValueError(f"{split.targets[index]} holds colours, not palette indices")
                masks.append(torch.from_numpy(np.array(file)).flip([1] * flip))
        if not random:
            return {"images": torch.stack(images), "targets": masks}
        small = [resize(mask[None], list(images[0].shape[1:]), InterpolationMode.NEAREST_EXACT) for mask in masks]
        return {"images": torch.stack(images), "targets": torch.cat(small)}
