"""Tables with a row for each image or class, and a column of levels for each attribute."""

from collections.abc import Callable

import numpy as np

from deepperm.data.catalogue import Catalogue
from deepperm.data.module import Split
from deepperm.data.ranking import Levels
from deepperm.data.splits import complete_splits

KEYS = ("file", "class", "split", "group")


def read_levels(catalogue: Catalogue, choose: Callable[[list[str]], list[int]]) -> tuple[dict[str, Split], list[str]]:
    """The splits, and the names of the attributes that `choose` picks among the numeric columns."""
    table = catalogue.table
    columns = [name for name in table.columns if name not in KEYS and table.has_numbers(name)]
    if not columns:
        raise ValueError(f"{table.path} has no column of attribute levels")
    columns = [columns[k] for k in choose(columns)]
    values = np.stack([table.numbers(name) for name in columns], 1)
    members = [[image] for image in catalogue.images("file")] if "file" in table.columns else catalogue.class_members()
    splits, groups = catalogue.split_column(), table.labels("group")
    source: dict[int, int] = {}
    for row, images in enumerate(members):
        for image in images:
            first = source.setdefault(image, row)
            clash = abs(values[first] - values[row]) > 0
            if clash.any() or any(column and column[first] != column[row] for column in (splits, groups)):
                raise table.error(row, f"{catalogue.names[image]} has other labels on line {table.lines[first]}")
            values[first] = np.fmax(values[first], values[row])
    pairs = [(image, row) for image, row in sorted(source.items()) if not np.isnan(values[row]).all()]
    for name, column in zip(columns, values.T, strict=True):
        if len(np.unique(column[~np.isnan(column)])) < 2:
            raise ValueError(f"{table.path}: column {table.headings[name]} has no two different levels to order")
    images, rows = np.array(pairs).T
    given = np.array(splits)[rows] if splits else catalogue.folder_split[images]
    strata = Levels(catalogue.files, values[rows]).class_numbers
    strata = np.where(np.bincount(strata)[strata] >= 5, strata, -1)
    parts = complete_splits(given, strata, catalogue.validation, catalogue.test, catalogue.groups(rows, given))
    classes = None if "file" in table.columns else rows
    return {
        name: Levels(
            catalogue.files.subset(images[items]), values[rows[items]], None if classes is None else classes[items]
        )
        for name, items in parts.items()
    }, [table.headings[name] for name in columns]
