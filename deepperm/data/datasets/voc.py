"""PASCAL VOC 2007 and 2012 (Everingham et al.) as distributed, and other images in their layout."""

import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from deepperm.data.batches import Batch, ClassBatch, DetectionBatch, SegmentationBatch
from deepperm.data.datasets.voc_annotations import CLASSES, read_boxes, read_classes, read_mask, read_names
from deepperm.data.images.files import ImageFiles
from deepperm.data.images.finding import data_folder, read_list
from deepperm.data.images.reading import Fit, image_extent
from deepperm.data.module import Data
from deepperm.data.objects import Objects, choose_classes, detection_batch, mirrored, sample_flips
from deepperm.data.split import Split
from deepperm.data.splits import Carving
from deepperm.data.splitting import Listing
from deepperm.errors import UserError


class VOC(Data, ABC):
    """One year's images.

    Args:
        root: VOCdevkit/VOC<year>, or a folder one or two above it.
        year: left out, the one that is there; of both, 2007, or 2012 for segmentation.
        train: the list to train on: by default trainval in 2007 and train in 2012.
        test: the list to test on: by default test in 2007 and val in 2012, whose test labels are secret.
        flip: mirror half of the training images.
        classes: those to learn. Left out, VOC's, or all that the annotations name if they have others.
    """

    lists = "Main"
    years = (2007, 2012)
    fit: Fit = "both"

    def __init__(
        self,
        root: str | None,
        size: int,
        year: int | None = None,
        train: str | None = None,
        test: str | None = None,
        flip: bool = True,
        classes: list[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        layout = (
            "VOCdevkit/VOC2007 or VOC2012, with JPEGImages/ and ImageSets/, from http://host.robots.ox.ac.uk/pascal/VOC"
        )
        layout += ", or add data=coco for boxes in JSON" if isinstance(self, VOCDetection) else ""
        top = data_folder(root, layout)
        places = [top / above / f"VOC{y}" for y in ([year] if year else self.years) for above in ("VOCdevkit", "")]
        self.folder = data_folder(next(filter(Path.is_dir, places), top), layout, "JPEGImages")
        self.year = year or (2007 if "2007" in self.folder.resolve().name else 2012)
        self.flip = flip
        train = train or ("trainval" if self.year == 2007 else "train")
        test = test or ("test" if self.year == 2007 else "val")
        lists = [f"ImageSets/{self.lists}/{name}.txt" for name in (train, test)]
        data_folder(self.folder, layout, *lists)
        training, testing = (read_list(self.folder / name) for name in lists)
        self.classes = self.choose_classes(training + testing, classes)
        self.divide(self._listing(training, testing, size))
        if train == test and "test" in self.splits and self.splits["test"].copies is not None:
            self.splits["test"].copies = None
            self.notes[-1] = f"data.test={test} is the training list: the figures measure the fit, and nothing more"
        self.facts = {"classes": self.classes, "size": size}

    @abstractmethod
    def read(self, name: str, image: Path) -> tuple[Any, object]:
        """An image's target, and plain values that change when its labels do."""

    def choose_classes(self, names: list[str], asked: list[str] | None) -> list[str]:
        found: set[str] = set()
        for name in names:
            with suppress(UserError):  # `read` names such files
                found |= read_names(self.annotation(name))
        learned = self.splitter.facts.get("classes")
        if not (asked or learned) and {name.lower() for name in found} <= set(CLASSES):
            return CLASSES
        return choose_classes(found, asked, learned, self.notes)

    def annotation(self, name: str) -> Path:
        return self.folder / f"Annotations/{name}.xml"

    def _listing(self, training: list[str], testing: list[str], size: int) -> Listing:
        names = training + testing
        files = ImageFiles(self.folder / "JPEGImages", [f"{name}.jpg" for name in names], size, self.fit)
        given = np.repeat(["train", "test"], [len(training), len(testing)])
        targets: list[Any] = [None] * len(names)
        labels: list[object] = [None] * len(names)
        faults = {}
        for item in np.flatnonzero(self.splitter.wanted(given)).tolist():
            try:
                targets[item], labels[item] = self.read(names[item], files.path(item))
            except UserError as error:
                faults[item] = str(error)
        return Listing(Split(files, targets), given, labels, Carving(self.validation), faults)

    def sample_flips(self, indices: np.ndarray, random: np.random.Generator | None) -> list[tuple[int, bool]]:
        return sample_flips(indices, random if self.flip else None)


class VOCClassification(VOC):
    """`targets` (images, classes) are 1, 0, or -1 where all of a class's objects are difficult."""

    def __init__(self, root: str | None, size: int, **options: Any) -> None:
        super().__init__(root, size, **options)
        for split in self.splits.values():
            split.targets = torch.tensor(split.targets)

    def read(self, name: str, image: Path) -> tuple[list[int], object]:
        marks = read_classes(self.annotation(name), self.classes)
        return marks, marks

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> ClassBatch:
        images = [mirrored(split.images[index], flip) for index, flip in self.sample_flips(indices, random)]
        return Batch(torch.stack(images), split.targets[indices])


class VOCDetection(VOC):
    """Lists of images, whose shorter side is `size`, and of their objects."""

    fit = "short"

    def __init__(self, root: str | None, size: int, **options: Any) -> None:
        super().__init__(root, size, **options)
        self.facts["rule"] = "voc07" if self.year == 2007 else "voc12"

    def read(self, name: str, image: Path) -> tuple[Objects, object]:
        objects = read_boxes(self.annotation(name), image_extent(image), self.classes)
        return objects, [column.tolist() for column in objects.values()]

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> DetectionBatch:
        return detection_batch(split, self.sample_flips(indices, random))


class VOCSegmentation(VOC):
    """Square images with masks: 0 is background and 255 void. Evaluation keeps each mask's own size."""

    lists = "Segmentation"
    years = (2012, 2007)

    def choose_classes(self, names: list[str], asked: list[str] | None) -> list[str]:
        """Masks hold only numbers, so `classes` must name them from 1 on."""
        return [*map(str, self.splitter.facts.get("classes") or asked or CLASSES)]

    def read(self, name: str, image: Path) -> tuple[Path, object]:
        path = self.folder / f"SegmentationClass/{name}.png"
        mask = read_mask(path, len(self.classes))
        width, height = image_extent(image)
        if mask.shape != (height, width):
            raise UserError(f"{path} is {mask.shape[1]}×{mask.shape[0]}, but its image is {width}×{height}")
        return path, zlib.crc32(mask.tobytes())

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> SegmentationBatch:
        images = []
        masks = []
        for index, flip in self.sample_flips(indices, random):
            images.append(mirrored(split.images[index], flip))
            masks.append(mirrored(torch.from_numpy(read_mask(split.targets[index], len(self.classes))), flip))
        if not random:
            return Batch(torch.stack(images), masks)
        small = [resize(mask[None], list(images[0].shape[1:]), InterpolationMode.NEAREST_EXACT) for mask in masks]
        return Batch(torch.stack(images), torch.cat(small))
