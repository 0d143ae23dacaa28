"""What the data sets with class labels share."""

from itertools import compress
from typing import Any

import numpy as np
import torch

from deepperm.data.augmented import AugmentedData
from deepperm.data.batches import Batch, ClassBatch
from deepperm.data.images.files import ImageFiles
from deepperm.data.split import Split
from deepperm.data.splits import Carving
from deepperm.data.splitting import Listing
from deepperm.errors import UserError, did_you_mean, some


class ClassData(AugmentedData):
    """`targets` are booleans (images, classes).

    Args:
        size: the side of the images in a batch. Left out, a batch has their files, for the task to read as it needs.
    """

    def __init__(self, size: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        if self.augment and not size:
            raise UserError("data.augment needs data.size")
        self.size = size

    def divide_classes(self, files: ImageFiles, labels: list[list[str]], given: np.ndarray, test: float = 0.0) -> None:
        wanted = self.splitter.wanted(given)
        found = sorted({label for image_labels in compress(labels, wanted) for label in image_labels})
        classes = self.splitter.facts.get("classes", found)
        if unknown := sorted(set(found) - set(classes)):
            raise UserError(f"the model has the classes {some(classes, 12)}, but {files.root} also has {some(unknown)}")
        if len(classes) < 2:
            raise UserError(f"data.root needs at least two classes, but {files.root} has only {classes}")
        number = {name: k for k, name in enumerate(classes)}
        targets = np.zeros((len(labels), len(classes)), bool)
        for item in np.flatnonzero(wanted):
            targets[item, [number[label] for label in labels[item]]] = True
        carving = Carving(self.validation, test, targets.argmax(1))
        self.divide(Listing(Split(files.resized(self.size), torch.from_numpy(targets)), given, labels, carving))
        if "train" in self.splits and not (trained := self.splits["train"].targets.any(0)).all():
            name = classes[trained.int().argmin()]
            others = list(compress(classes, trained))
            raise UserError(f"class {name!r} in {files.root} has no training image: {did_you_mean(name, others[:30])}")
        self.facts = {"classes": classes} | ({"size": self.size} if self.size else {})

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> ClassBatch:
        images = self.load_images(split, indices) if self.size else split.images.subset(indices)
        return Batch(images, split.targets[indices])
