"""Carving validation and test data out of a set. The result doesn't depend on a run's seed."""

import numpy as np


def carve(share: float, strata: np.ndarray) -> np.ndarray:
    """Mark about `share` of the items in each stratum, and never all of one."""
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, counts = np.unique(strata[order], return_index=True, return_counts=True)
    quotas = np.diff(np.ceil(share * np.append(starts, len(strata)) - 1e-9))
    marked = np.zeros(len(strata), bool)
    marked[order] = np.arange(len(strata)) - starts.repeat(counts) < np.minimum(quotas, counts - 1).repeat(counts)
    return marked


def complete_splits(
    given: np.ndarray, strata: np.ndarray, validation: float, test: float, groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Each split's item numbers. A split that `given` doesn't name is carved from "train".

    The items of a group stay together. Without groups, the strata keep their proportions.
    """
    members = {name: np.flatnonzero(given == name) for name in ("train", "val", "test")}
    for name, share in ("test", test), ("val", validation):
        train = members["train"]
        if len(members[name]) or not share:
            continue
        if groups is None:
            marked = carve(share, strata[train])
        else:
            names, index = np.unique(groups[train], return_inverse=True)
            marked = carve(share, np.zeros(len(names)))[index]
        members["train"], members[name] = train[~marked], train[marked]
    for name in "train", "test":
        if not len(members[name]):
            raise ValueError(f"the {name} split is empty: data.root needs more images, or other shares of them")
    return {name: items for name, items in members.items() if len(items)}


SPLIT_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def folder_splits(names: list[str]) -> tuple[np.ndarray, bool]:
    """Each relative path's split, by its top folder, and whether there are such folders at all."""
    tops = [SPLIT_NAMES.get(name.partition("/")[0].lower(), "") for name in names]
    # A class may be called "train": these are split folders only if there is a second one, or nothing else.
    found = set(tops)
    if "train" not in found or found == {"train", ""}:
        return np.full(len(names), "train"), False
    if "" in found:
        raise ValueError(f"data.root has train and test folders, but {names[tops.index('')]} is in none of them")
    return np.array(tops), True
