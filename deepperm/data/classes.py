"""Images with class labels."""

from typing import Any

import numpy as np
import torch

from deepperm.data.demo import demo_scenes
from deepperm.data.files import ImageFiles, data_folder, find_images, read_list
from deepperm.data.module import Data, Split
from deepperm.data.splits import complete_splits, folder_splits


class ClassData(Data):
    """`targets` are booleans (images, classes). The task reads the files at whatever size it needs."""

    def settle(self, files: ImageFiles, labels: list[list[str]], given: np.ndarray, test: float = 0.0) -> None:
        classes = sorted({label for own in labels for label in own})
        if len(classes) < 2:
            raise ValueError(f"data.root needs at least two classes, but {files.root} has only {classes}")
        number = {name: k for k, name in enumerate(classes)}
        targets = np.zeros((len(labels), len(classes)), bool)
        for row, own in zip(targets, labels, strict=True):
            row[[number[label] for label in own]] = True
        self.splits = {
            name: Split(files.subset(items), torch.from_numpy(targets[items]))
            for name, items in complete_splits(given, targets.argmax(1), self.validation, test).items()
        }
        for name, seen in zip(classes, self.splits["train"].targets.any(0), strict=True):
            if not seen:
                raise ValueError(f"class {name!r} in {files.root} has no training image")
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
        names = find_images(folder)
        given, nested = folder_splits(names)
        if stray := next((name for name in names if name.count("/") <= nested), None):
            raise ValueError(f"{folder / stray} is in no class folder")
        self.settle(ImageFiles(folder, names, None), [[name.split("/")[nested]] for name in names], given, test)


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
        self.settle(ImageFiles(folder / "Images", train + test, None), labels, given)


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
                        raise ValueError(f"{path}: {line!r} is not an image, a person and a label")
                    labels.setdefault((split, fields[0]), []).extend(
                        [path.name.removesuffix(suffix)] * (fields[2] == "1")
                    )
        files = ImageFiles(folder / "JPEGImages", [f"{image}.jpg" for _, image in labels], None)
        self.settle(files, list(labels.values()), np.array([split for split, _ in labels]))
