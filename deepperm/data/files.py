"""Finding image files, and holding a list of them."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from deepperm.data.images import Fit, Size, read_image

# HEIC is listed so that it is refused by name and not passed over.
SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
CHECK_ALL = 20_000  # of a longer list, a tenth as many files are read before training
MEMORY = 2**30  # bytes of decoded images that a list may keep

T = TypeVar("T")
R = TypeVar("R")


class Images(Protocol):
    """Images (3, height, width) in uint8, each with a name."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> Tensor: ...
    def name(self, index: int) -> str: ...


def data_folder(root: str | Path | None, layout: str, *members: str) -> Path:
    """The folder `data.root`, if it holds all `members`. Otherwise an error that describes the `layout`."""
    if root is None:
        raise ValueError(f"set data.root to {layout}")
    folder = Path(root).expanduser()
    for path in folder, *(folder / member for member in members):
        if not path.exists():
            raise FileNotFoundError(f"{path} is missing: set data.root to {layout}")
    return folder


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_images(folder: Path) -> list[str]:
    """The sorted relative paths of all images below `folder`."""

    def refuse(error: OSError) -> None:
        raise error

    found: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if name.lower().endswith(SUFFIXES) and not is_hidden(name)]
    if not found:
        raise FileNotFoundError(f"{folder} holds no images")
    return sorted(found)


def read_list(path: Path) -> list[str]:
    """The lines of a text file that aren't blank."""
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, for work such as decoding that releases the interpreter lock."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        yield from pool.map(function, items)


class ImageFiles:
    """Files below `root`, read at one size. The names sit in one array, which forked workers share."""

    def __init__(self, root: Path, names: Iterable[str], size: Size, fit: Fit = "both") -> None:
        self.root, self.size, self.fit = root, size, fit
        self.names = np.array([os.fsencode(name) for name in names], dtype=bytes)
        self.kept: dict[int, Tensor] = {}

    @classmethod
    def at(cls, source: str | Path, size: Size, fit: Fit = "both") -> Self:
        """One file, or all images below a folder."""
        path = Path(source).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"{path} doesn't exist")
        return cls(path, find_images(path), size, fit) if path.is_dir() else cls(path.parent, [path.name], size, fit)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Tensor:
        return self.kept[index] if index in self.kept else read_image(self.path(index), self.size, self.fit)

    def name(self, index: int) -> str:
        return os.fsdecode(self.names[index])

    def path(self, index: int) -> Path:
        return self.root / self.name(index)

    def subset(self, chosen: np.ndarray | Sequence[int] | slice) -> Self:
        part = copy.copy(self)
        part.names, part.kept = self.names[chosen], {}
        return part

    def resized(self, size: Size, fit: Fit = "both") -> Self:
        other = self.subset(slice(None))
        other.size, other.fit = size, fit
        return other

    def digest(self, index: int) -> str:
        """A hash of the file's content."""
        return hashlib.sha256(self.path(index).read_bytes()).hexdigest()

    @property
    def sample(self) -> Sequence[int]:
        """The files that are looked at before training: all, unless there are very many."""
        return range(0, len(self), 1 if len(self) <= CHECK_ALL else 10 * len(self) // CHECK_ALL)

    def check(self) -> list[str]:
        """Decode the sample, keeping it in memory if the whole list fits. Returns what is wrong with any file."""
        keep = self.size and len(self) <= min(CHECK_ALL, MEMORY / (4 * np.broadcast_to(self.size, 2).prod()))

        def fault(index: int) -> str | None:
            try:
                if keep:
                    self.kept[index] = self[index]
                else:
                    read_image(self.path(index), 8)
            except ValueError as error:
                return str(error)
            return None

        return [message for message in in_threads(fault, self.sample) if message]
