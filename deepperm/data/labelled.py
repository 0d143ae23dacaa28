"""The user's own images, labelled for ranking by a table."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deepperm.data.files import ImageFiles, data_folder, find_images
from deepperm.data.module import Split
from deepperm.data.ranking import Comparisons, Levels, RankingData
from deepperm.data.splits import SPLIT_NAMES, complete_splits, folder_splits
from deepperm.data.table import Table

OUTCOMES = {"first": 1, ">": 1, "second": -1, "<": -1, "equal": 0, "same": 0, "tie": 0, "=": 0}


class RankTable(RankingData):
    """Images below `root`, with `labels` that give a row to each image, each class folder or each comparison.

    Args:
        test: the share set aside for testing, if neither the table nor the folders have a test split.
    """

    def __init__(
        self,
        root: str | None,
        labels: str | None,
        size: int = 224,
        test: float = 0.2,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        folder = data_folder(root, "the folder that holds the images")
        if labels is None:
            raise ValueError("set data.labels to a table with a file, a class, or first and second columns")
        self.table = Table(Path(labels).expanduser(), ("file", "class", "first"), encoding, decimal)
        self.test, self.names = test, find_images(folder)
        self.files, self.folder_split = ImageFiles(folder, self.names, size), folder_splits(self.names)[0]
        splits, attributes = self._comparisons() if "first" in self.table.columns else self._levels()
        self.settle(splits, attributes, (size, size))

    def survey(self, *names: str) -> list[str]:
        train = self.splits["train"]
        labels = np.isfinite(train.targets).sum() if isinstance(train, Levels) else len(train.targets)
        unused = len(self.names) - len(
            {name for split in self.splits.values() for name in map(split.images.name, range(len(split.images)))}
        )
        return [*super().survey(*names), f"{labels:,} training labels; {unused:,} images in the folder have none"]

    def _levels(self) -> tuple[dict[str, Split], list[str]]:
        table = self.table
        columns = [name for name in table.columns if name not in ("file", "class", "split", "group")]
        if not columns:
            raise ValueError(f"{table.path} has no column of attribute levels")
        columns = [columns[k] for k in self.choose(columns)]
        values = np.stack([table.numbers(name) for name in columns], 1)
        members = [[image] for image in self._images("file")] if "file" in table.columns else self._class_members()
        splits, groups = self._split_column(), table.columns.get("group")
        source: dict[int, int] = {}
        for row, images in enumerate(members):
            for image in images:
                first = source.setdefault(image, row)
                clash = abs(values[first] - values[row]) > 0
                if clash.any() or any(column and column[first] != column[row] for column in (splits, groups)):
                    raise table.error(row, f"{self.names[image]} has other labels on line {table.lines[first]}")
                values[first] = np.fmax(values[first], values[row])
        pairs = [(image, row) for image, row in sorted(source.items()) if not np.isnan(values[row]).all()]
        for name, column in zip(columns, values.T, strict=True):
            if len(np.unique(column[~np.isnan(column)])) < 2:
                raise ValueError(f"{table.path}: column {table.headings[name]} has no two different levels to order")
        images, rows = np.array(pairs).T
        given = np.array(splits)[rows] if splits else self.folder_split[images]
        strata = Levels(self.files, values[rows]).class_numbers
        strata = np.where(np.bincount(strata)[strata] >= 5, strata, -1)
        parts = complete_splits(given, strata, self.validation, self.test, self._groups(rows, given))
        classes = None if "file" in table.columns else rows
        return {
            name: Levels(
                self.files.subset(images[items]), values[rows[items]], None if classes is None else classes[items]
            )
            for name, items in parts.items()
        }, [table.headings[name] for name in columns]

    def _comparisons(self) -> tuple[dict[str, Split], list[str]]:
        table = self.table
        verdicts = [name for name in table.columns if name not in ("first", "second", "attribute", "split")]
        verdicts = ["more"] if "more" in verdicts else verdicts
        if not {"second", "attribute"} <= table.columns.keys() or len(verdicts) != 1:
            raise ValueError(f"{table.path} needs the columns first, second, attribute and more")
        spelling: dict[str, str] = {}
        attributes = [spelling.setdefault(name.lower(), name) for name in table.columns["attribute"]]
        names = sorted(spelling.values())
        names = [names[k] for k in self.choose(names)]
        kept, rows = [], []
        for row, (first, second) in enumerate(zip(self._images("first"), self._images("second"), strict=True)):
            verdict = table.columns[verdicts[0]][row].lower()
            outcomes = {table.columns[side][row].lower(): OUTCOMES[side] for side in ("first", "second")} | OUTCOMES
            if not attributes[row] or first == second:
                raise table.error(row, "a comparison needs an attribute and two different images")
            if verdict and verdict not in outcomes:
                raise table.error(row, f"{verdict!r} doesn't say which has more: write first, second or equal")
            if verdict and attributes[row] in names:
                kept.append(row)
                rows.append((first, second, names.index(attributes[row]), outcomes[verdict]))
        if not rows:
            raise ValueError(f"{table.path} has no comparison with an outcome")
        comparisons, stated = np.array(rows), self._split_column()
        ends = self.folder_split[comparisons[:, :2]]
        # A comparison with a test image is a test comparison.
        given = np.array(stated)[kept] if stated else np.where(ends[:, 0] == "train", ends[:, 1], ends[:, 0])
        splits: dict[str, Split] = {}
        for name, items in self._split_comparisons(comparisons[:, :2], given).items():
            images, local = np.unique(comparisons[items, :2], return_inverse=True)
            splits[name] = Comparisons(self.files.subset(images), np.c_[local.reshape(-1, 2), comparisons[items, 2:]])
        return splits, names

    def _split_comparisons(self, ends: np.ndarray, given: np.ndarray) -> dict[str, np.ndarray]:
        """Carve the missing splits by image, so that none of their images is trained on."""
        images, local = np.unique(ends[given == "train"], return_inverse=True)
        local = local.reshape(-1, 2)
        graph = coo_array((np.ones(len(local)), tuple(local.T)), shape=(len(images),) * 2)
        groups = connected_components(graph, directed=False)[1]
        if not len(groups) or np.bincount(groups).max() > len(images) / 10:
            groups = np.arange(len(images))  # too linked to keep whole: comparisons across splits are dropped
        stated = [name for name in ("val", "test") if (given == name).any()]
        marks = np.array(["train"] * len(images) + stated)
        parts = complete_splits(marks, marks, self.validation, self.test, np.r_[groups, [-1] * len(stated)])
        splits = {name: np.flatnonzero(given == name) for name in stated}
        for name in parts.keys() - stated:
            splits[name] = np.flatnonzero(given == "train")[np.isin(local, parts[name]).all(1)]
        for name in "train", "test":
            if not len(splits[name]):
                raise ValueError(f"{self.table.path} has too few comparisons for a {name} split: add a split column")
        return {name: splits[name] for name in parts if len(splits[name])}

    def _images(self, column: str) -> list[int]:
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

    def _class_members(self) -> list[list[int]]:
        folders = defaultdict(list)
        for image, name in enumerate(self.names):
            for folder in set(_plain(name).lower().split("/")[:-1]):
                folders[folder].append(image)
        for row, name in enumerate(self.table.columns["class"]):
            if _plain(name).lower() not in folders:
                raise self.table.error(row, f"{self.files.root} has no folder of images called {name!r}")
        return [folders[_plain(name).lower()] for name in self.table.columns["class"]]

    def _split_column(self) -> list[str]:
        cells = self.table.columns.get("split", [])
        for row, cell in enumerate(cells):
            if cell.lower() not in SPLIT_NAMES:
                raise self.table.error(row, f"the split must be train, val or test, not {cell!r}")
        return [SPLIT_NAMES[cell.lower()] for cell in cells]

    def _groups(self, rows: np.ndarray, given: np.ndarray) -> np.ndarray | None:
        if "group" not in self.table.columns:
            return None
        groups = [self.table.columns["group"][row].lower() or f" {item}" for item, row in enumerate(rows)]
        homes: dict[str, str] = {}
        for row, group, split in zip(rows, groups, given, strict=True):
            if homes.setdefault(group, split) != split:
                raise self.table.error(row, f"group {group!r} is in both the {homes[group]} and the {split} split")
        return np.array(groups)


def _plain(path: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    return unicodedata.normalize("NFC", str(PurePosixPath(path.replace("\\", "/"))))
