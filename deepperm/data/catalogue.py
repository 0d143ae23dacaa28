"""A label table joined to a folder of images."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from deepperm.data.files import ImageFiles, find_images
from deepperm.data.splits import SPLIT_NAMES, folder_splits
from deepperm.data.table import Table


class Catalogue:
    """Finds the images, classes, splits and groups that a table's cells name.

    Args:
        validation: the share to set aside if neither the table nor the folders have that split.
        test: likewise.
    """

    def __init__(self, table: Table, folder: Path, size: int, validation: float, test: float) -> None:
        self.table, self.validation, self.test, self.names = table, validation, test, find_images(folder)
        self.files, self.folder_split = ImageFiles(folder, self.names, size), folder_splits(self.names)[0]

    def images(self, column: str) -> list[int]:
        """The image that each row names, by its path from `root` or by any ending of that which is unique."""
        endings = defaultdict(list)
        for image, name in enumerate(self.names):
            parts = _plain(name).split("/")
            for start in range(1, len(parts)):
                endings["/".join(parts[start:])].append(image)
        endings.update({_plain(name): [image] for image, name in enumerate(self.names)})
        prefix = _plain(self.files.root.absolute().as_posix()) + "/"
        found = []
        for row, cell in enumerate(self.table.columns[column]):
            matches = endings.get(_plain(cell).removeprefix(prefix), [])
            if len(matches) != 1:
                raise self.table.error(row, f"{cell!r} names {len(matches) or 'no'} images in {self.files.root}")
            found += matches
        return found

    def class_members(self) -> list[list[int]]:
        folders = defaultdict(list)
        for image, name in enumerate(self.names):
            for folder in set(_plain(name).lower().split("/")[:-1]):
                folders[folder].append(image)
        for row, name in enumerate(self.table.columns["class"]):
            if _plain(name).lower() not in folders:
                raise self.table.error(row, f"{self.files.root} has no folder of images called {name!r}")
        return [folders[_plain(name).lower()] for name in self.table.columns["class"]]

    def split_column(self) -> list[str]:
        cells = self.table.columns.get("split", [])
        for row, cell in enumerate(cells):
            if cell.lower() not in SPLIT_NAMES:
                raise self.table.error(row, f"the split must be train, val or test, not {cell!r}")
        return [SPLIT_NAMES[cell.lower()] for cell in cells]

    def groups(self, rows: np.ndarray, given: np.ndarray) -> np.ndarray | None:
        if not (labels := self.table.labels("group")):
            return None
        groups = [labels[row].lower() or f" {item}" for item, row in enumerate(rows)]
        homes: dict[str, str] = {}
        for row, group, split in zip(rows, groups, given, strict=True):
            if homes.setdefault(group, split) != split:
                raise self.table.error(row, f"group {group!r} is in both the {homes[group]} and the {split} split")
        return np.array(groups)


def _plain(path: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    return unicodedata.normalize("NFKC", str(PurePosixPath(path.replace("\\", "/"))))
