"""Images with class labels."""

from itertools import compress
from typing import Any

import numpy as np
import torch

from deepperm.data.demo import demo_scenes
from deepperm.data.files import ImageFiles
from deepperm.data.finding import data_folder, read_list
from deepperm.data.module import Data
from deepperm.data.split import Split
from deepperm.data.splits import Carving
from deepperm.data.splitting import Listing
from deepperm.errors import UserError, did_you_mean, some


class ClassData(Data):
    """`targets` are booleans (images, classes). The task reads the files at whatever size it needs."""

    def divide_classes(self, files: ImageFiles, labels: list[list[str]], given: np.ndarray, test: float = 0.0) -> None:
        wanted = self.splitter.wanted(given)
        found = sorted({label for own, used in zip(labels, wanted, strict=True) if used for label in own})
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
        self.divide(Listing(Split(files, torch.from_numpy(targets)), given, labels, carving))
        if "train" in self.splits and not (trained := self.splits["train"].targets.any(0)).all():
            name, others = classes[trained.int().argmin()], list(compress(classes, trained))
            raise UserError(f"class {name!r} in {files.root} has no training image: {did_you_mean(name, others[:30])}")
        self.facts = {"classes": classes}

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> dict[str, Any]:
        batch = {"index": torch.from_numpy(indices), "targets": split.targets[indices]}
        return batch if split.features is None else batch | {"features": split.features[indices]}


class ClassFolders(ClassData):
    """A folder for each class, at `root` or inside train/, test/ and perhaps val/.

    Args:
        test: the share of each class set aside for testing, if there is no test folder.
    """

    def __init__(self, root: str | None, test: float = 0.2, **options: Any) -> None:
        super().__init__(**options)
        folder = data_folder(root, "a folder with <class>/<image> or train/<class>/<image> and test/<class>/<image>")
        names = self.splitter.find_images(folder)
        splits, classes, _ = self.splitter.read_layout(names)
        if len(strays := np.flatnonzero((classes == "") & self.splitter.wanted(splits))):
            raise UserError(
                f"{folder / names[strays[0]]} is in no class folder: move images without a class out of data.root"
            )
        self.divide_classes(ImageFiles(folder, names, None), classes[:, None].tolist(), splits, test)


class DemoClasses(ClassFolders):
    """Generated scenes, each with the landmark of its class somewhere among clutter."""

    def __init__(self, **options: Any) -> None:
        super().__init__(str(demo_scenes()), **options)


class MIT67(ClassData):
    """The indoor scenes of Quattoni and Torralba (2009), with the official split."""

    def __init__(self, root: str | None, **options: Any) -> None:
        super().__init__(**options)
        layout = "a folder with Images/, TrainImages.txt and TestImages.txt, from https://web.mit.edu/torralba/www/indoor.html"
        folder = data_folder(root, layout, "Images", "TrainImages.txt", "TestImages.txt")
        train, test = read_list(folder / "TrainImages.txt"), read_list(folder / "TestImages.txt")
        labels = [[name.split("/")[0]] for name in train + test]
        given = np.repeat(["train", "test"], [len(train), len(test)])
        self.divide_classes(ImageFiles(folder / "Images", train + test, None), labels, given)


class Willow(ClassData):
    """The actions of Delaitre, Laptev and Sivic (2010). An image has the action of every person in it."""

    def __init__(self, root: str | None, **options: Any) -> None:
        super().__init__(**options)
        layout = (
            "a folder with JPEGImages/ and ImageSets/Action/, from https://www.di.ens.fr/willow/research/stillactions"
        )
        folder = data_folder(root, layout, "JPEGImages", "ImageSets/Action")
        labels: dict[tuple[str, str], list[str]] = {}
        for split, suffix in ("train", "_trainval.txt"), ("test", "_test.txt"):
            for path in sorted((folder / "ImageSets/Action").glob(f"[!.]*{suffix}")):
                for line in read_list(path):
                    if len(fields := line.split()) != 3:
                        raise UserError(f"{path}: {line!r} is not an image, a person and a label")
                    labels.setdefault((split, fields[0]), []).extend(
                        [path.name.removesuffix(suffix)] * (fields[2] == "1")
                    )
        files = ImageFiles(folder / "JPEGImages", [f"{image}.jpg" for _, image in labels], None)
        self.divide_classes(files, list(labels.values()), np.array([split for split, _ in labels]))
