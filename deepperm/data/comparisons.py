"""Tables with a row for each comparison of two images."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deepperm.data.catalogue import Catalogue
from deepperm.data.module import Split
from deepperm.data.ranking import Comparisons
from deepperm.data.splits import complete_splits

OUTCOMES = {"first": 1, ">": 1, "second": -1, "<": -1, "equal": 0, "same": 0, "tie": 0, "=": 0}


def read_comparisons(
    catalogue: Catalogue, choose: Callable[[list[str]], list[int]]
) -> tuple[dict[str, Split], list[str]]:
    """The splits, and the names of the attributes that `choose` picks."""
    table = catalogue.table
    verdicts = [name for name in table.columns if name not in ("first", "second", "attribute", "split")]
    verdicts = ["more"] if "more" in verdicts else verdicts
    if not {"second", "attribute"} <= table.columns.keys() or len(verdicts) != 1:
        raise ValueError(f"{table.path} needs the columns first, second, attribute and more")
    spelling: dict[str, str] = {}
    attributes = [spelling.setdefault(name.lower(), name) for name in table.columns["attribute"]]
    names = sorted(spelling.values())
    names = [names[k] for k in choose(names)]
    kept, rows = [], []
    for row, (first, second) in enumerate(zip(catalogue.images("first"), catalogue.images("second"), strict=True)):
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
    comparisons, stated = np.array(rows), catalogue.split_column()
    ends = catalogue.folder_split[comparisons[:, :2]]
    # A comparison with a test image is a test comparison.
    given = np.array(stated)[kept] if stated else np.where(ends[:, 0] == "train", ends[:, 1], ends[:, 0])
    splits: dict[str, Split] = {}
    for name, items in _split(catalogue, comparisons[:, :2], given).items():
        images, local = np.unique(comparisons[items, :2], return_inverse=True)
        splits[name] = Comparisons(catalogue.files.subset(images), np.c_[local.reshape(-1, 2), comparisons[items, 2:]])
    return splits, names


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
