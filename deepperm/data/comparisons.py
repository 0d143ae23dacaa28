"""Tables with a row for each comparison of two images."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deepperm.data.catalogue import Catalogue
from deepperm.data.module import Split
from deepperm.data.ranking import Comparisons
from deepperm.data.splits import complete_splits
from deepperm.data.table import Table

OUTCOMES = {"first": 1, ">": 1, "second": -1, "<": -1, "equal": 0, "same": 0, "tie": 0, "=": 0}


def read_comparisons(
    catalogue: Catalogue, choose: Callable[[list[str]], list[int]]
) -> tuple[dict[str, Split], list[str]]:
    """The splits, and the names of the attributes that `choose` picks."""
    table = catalogue.table
    verdicts = _verdict_column(table)
    attributes = table.labels("attribute")
    names = sorted(set(attributes))
    names = [names[k] for k in choose(names)]
    kept, rows = [], []
    for row, (first, second) in enumerate(zip(catalogue.images("first"), catalogue.images("second"), strict=True)):
        if not attributes[row] or first == second:
            raise table.error(row, "a comparison needs an attribute and two different images")
        sign = _sign(table, row, verdicts[row].lower())
        if sign is not None and attributes[row] in names:
            kept.append(row)
            rows.append((first, second, names.index(attributes[row]), sign))
    if not rows:
        raise ValueError(f"{table.path} has no comparison with an outcome")
    comparisons = np.array(rows)
    given = _given_splits(catalogue, comparisons[:, :2], kept)
    splits: dict[str, Split] = {}
    for name, items in _split(catalogue, comparisons[:, :2], given).items():
        images, local = np.unique(comparisons[items, :2], return_inverse=True)
        splits[name] = Comparisons(catalogue.files.subset(images), np.c_[local.reshape(-1, 2), comparisons[items, 2:]])
    return splits, names


def _verdict_column(table: Table) -> list[str]:
    """The column `more` or, under any heading, the only one that is left."""
    others = [name for name in table.columns if name not in ("first", "second", "attribute", "split")]
    if not {"second", "attribute"} <= table.columns.keys() or ("more" not in others and len(others) != 1):
        raise ValueError(f"{table.path} needs the columns first, second, attribute and more")
    return table.columns["more" if "more" in others else others[0]]


def _sign(table: Table, row: int, verdict: str) -> int | None:
    """The sign of first - second. A verdict may name the file that has more, and an empty one has no sign."""
    outcomes = {table.columns[side][row].lower(): OUTCOMES[side] for side in ("first", "second")} | OUTCOMES
    if verdict and verdict not in outcomes:
        raise table.error(row, f"{verdict!r} doesn't say which has more: write first, second or equal")
    return outcomes.get(verdict)


def _given_splits(catalogue: Catalogue, ends: np.ndarray, rows: list[int]) -> np.ndarray:
    """From the split column, or else the folders: a comparison with a test image is a test comparison."""
    if stated := catalogue.split_column():
        return np.array(stated)[rows]
    first, second = catalogue.folder_split[ends].T
    return np.where(first == "train", second, first)


def _split(catalogue: Catalogue, ends: np.ndarray, given: np.ndarray) -> dict[str, np.ndarray]:
    """Carve the missing splits by image, so that none of their images is trained on."""
    images, local = np.unique(ends[given == "train"], return_inverse=True)
    local = local.reshape(-1, 2)
    graph = coo_array((np.ones(len(local)), tuple(local.T)), shape=(len(images),) * 2)
    groups = connected_components(graph, directed=False)[1]
    if not len(groups) or np.bincount(groups).max() > len(images) / 10:
        groups = np.arange(len(images))  # too linked to keep whole: comparisons across splits are dropped
    stated = [name for name in ("val", "test") if (given == name).any()]
    marks = np.array(["train"] * len(images) + stated)
    parts = complete_splits(marks, marks, catalogue.validation, catalogue.test, np.r_[groups, [-1] * len(stated)])
    splits = {name: np.flatnonzero(given == name) for name in stated}
    for name in parts.keys() - stated:
        splits[name] = np.flatnonzero(given == "train")[np.isin(local, parts[name]).all(1)]
    for name in "train", "test":
        if not len(splits[name]):
            raise ValueError(f"{catalogue.table.path} has too few comparisons for a {name} split: add a split column")
    return {name: splits[name] for name in parts if len(splits[name])}
