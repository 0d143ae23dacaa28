"""Telling the user's split folders, such as train/ and seg_test/, from folders of any other kind."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from deepperm.errors import UserError

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout"], "test"),
}
NEVER_CLASSES = ("test", "testing", "val", "validation")
FILLERS = "sets?|data|dataset|images?|imgs?|photos|pics|split|dir|folder|files|samples"
IMAGENET_CLASS = "n01440764"

Folder = tuple[str, ...]


class Layout(NamedTuple):
    """What the folders say of each image."""

    splits: np.ndarray
    """"train" unless they say otherwise, and empty for an image that isn't used."""
    classes: np.ndarray
    """The top folder that is left without the split's. Empty if there is none."""
    notes: list[str]


class _Name(NamedTuple):
    """A folder's name that holds a split's."""

    word: str
    rest: tuple[str, ...]

    @property
    def split(self) -> str:
        return SPLIT_NAMES[self.word]


def read_layout(names: list[str]) -> Layout:
    """Read relative paths. Split folders may lie at any depth. Without a test folder, the validation folder tests."""
    numbers: dict[str, int] = {}
    folder_of = np.array([numbers.setdefault(name.rpartition("/")[0], len(numbers)) for name in names])
    folders = [tuple(path.split("/")) if path else () for path in numbers]
    homes = _split_folders(folders)
    if not homes:
        classes = np.array([folder[0] if folder else "" for folder in folders])
        return Layout(np.full(len(names), "train"), classes[folder_of], [])
    above = {home[:-1] for home in homes}
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*above, strict=False))))
    inner = [_without_split(folder, home)[shared:] for folder, home in zip(folders, homes, strict=True)]
    splits = np.array([_split_of(home) for home in homes], "U5")
    classes = np.array([folder[0] if folder else "" for folder in inner])
    notes = []
    if IMAGENET_CLASS in classes and "val" in splits and "test" in splits:
        splits[splits == "test"] = ""
        notes.append("ImageNet's test folder has no labels, and is not used")
    if "val" in splits and "test" not in splits:
        splits[splits == "val"] = "test"
        notes.append("The validation folder is the test split")
    return Layout(splits[folder_of], classes[folder_of], notes)


def _split_folders(folders: list[Folder]) -> list[Folder]:
    """The split folder that each of `folders` lies in, or no list if there are no split folders."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    among = {parent: _splits_among(parent, names, children) for parent, names in list(children.items())}
    homes = [
        next((folder[: depth + 1] for depth, name in enumerate(folder) if name in among[folder[:depth]]), ())
        for folder in folders
    ]
    if all(homes):
        _refuse_pooling(set(homes))
        return homes
    # A lone folder may be a class, such as "train" among vehicles. Two of different splits aren't.
    if certain := next((home for home in homes if home and len(among[home[:-1]]) > 1), None):
        stray = folders[homes.index(())]
        raise UserError(
            f"data.root has split folders such as {_path(certain)}, but the images in {_path(stray)} are in none of "
            "them: move those, or set data.root to the folder that holds only the splits"
        )
    return []


def _splits_among(parent: Folder, names: Collection[str], children: dict[Folder, set[str]]) -> set[str]:
    """The split folders among the sub-folders of one folder."""
    parsed = {name: own for name in names if (own := _parse(name))}
    if len(parsed) == len(names) and len({own.split for own in parsed.values()}) > 1:
        return set(names)
    splits_by_rest = defaultdict(set)
    for own in parsed.values():
        splits_by_rest[own.rest].add(own.split)
    if paired := {name for name, own in parsed.items() if len(splits_by_rest[own.rest]) > 1}:
        return paired
    plain = {name: own for name, own in parsed.items() if not own.rest}
    if len(names) == 1 or len(plain) == len(names):
        return set(parsed)
    for name, own in plain.items():
        inside = children[*parent, name]
        same_classes = len(inside) > 1 and any(inside == children[*parent, other] for other in names if other != name)
        if same_classes or (own.word in NEVER_CLASSES and not parent):
            raise UserError(
                f"{_path((*parent, name))} looks like a split, but the folders beside it don't: "
                "put all images in folders called train, val and test, or rename it"
            )
    return set()


def _refuse_pooling(homes: set[Folder]) -> None:
    first: dict[tuple[Folder, str], Folder] = {}
    for home in sorted(homes):
        split = _split_of(home)
        if (other := first.setdefault((home[:-1], split), home)) != home:
            raise UserError(f"both {_path(other)} and {_path(home)} could be the {split} split: keep one in data.root")


def _parse(name: str) -> _Name | None:
    """Split a name into words. Numbers and words such as "set" say nothing.

    >>> _parse("seg_train"), _parse("TestingData2017"), _parse("strain")
    (_Name(word='train', rest=('seg',)), _Name(word='testing', rest=()), None)
    """
    words = [re.sub(f"({FILLERS})$", "", word.lower()) for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    word = next((word for word in words if word in SPLIT_NAMES), None)
    return _Name(word, tuple(other for other in words if other and other != word)) if word else None


def _split_of(home: Folder) -> str:
    parsed = _parse(home[-1])
    assert parsed
    return parsed.split


def _without_split(folder: Folder, home: Folder) -> Folder:
    below = folder[len(home) :]
    unpacked_twice = len(below) > 1 and below[0] == home[-1]
    return home[:-1] + (below[1:] if unpacked_twice else below)


def _path(folder: Folder) -> str:
    return "/".join(folder or ["."]) + "/"
