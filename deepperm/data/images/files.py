"""A list of image files."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from deepperm.data.images.finding import find_images
from deepperm.data.images.pixel_range import PixelRange
from deepperm.data.images.reading import Fit, Size, image_extent, read_image
from deepperm.data.packing import PackedDict, pack
from deepperm.errors import UserError

MEMORY = 2**30  # bytes of decoded images that a list may keep
MOST_KEPT = 20_000


class Images(Protocol):
    """Images (3, height, width) in uint8, each with a name."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> Tensor: ...
    def name(self, index: int) -> str: ...
    def subset(self, chosen: Any) -> Self: ...


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, for work such as decoding that releases the interpreter lock."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        yield from pool.map(function, items)


def stack(images: Images) -> Tensor:
    """All images, which must have one size."""
    return torch.stack([images[index] for index in range(len(images))])


class ImageFiles:
    """Files below `root`, read at one size. The names sit in one array, which forked workers share."""

    def __init__(self, root: Path, names: Iterable[str], size: Size, fit: Fit = "both") -> None:
        if size is not None and np.min(size) < 1:
            raise UserError(f"the images' size must be at least 1, not {size}")
        self.root = root
        self.size = size
        self.fit = fit
        self.names = np.array([os.fsencode(name) for name in names], dtype=bytes)
        self.pixel_range: PixelRange | None = None
        self.kept: dict[int, Tensor] = {}
        self.room = 0
        """The bytes that are left for `kept`."""

    @classmethod
    def at(cls, source: str | Path, size: Size = None, fit: Fit = "both") -> Self:
        """One file, or all images below a folder."""
        path = Path(source).expanduser()
        if not path.exists():
            raise UserError(f"{path} doesn't exist")
        return cls(path, find_images(path), size, fit) if path.is_dir() else cls(path.parent, [path.name], size, fit)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Tensor:
        if index in self.kept:
            return self.kept[index]
        image = self.read(index)
        if self.room > 0:
            self.kept[index] = image
            self.room -= image.untyped_storage().nbytes()
        return image

    def read(self, index: int) -> Tensor:
        return read_image(self.path(index), self.size, self.fit, self.pixel_range)

    def name(self, index: int) -> str:
        return os.fsdecode(self.names[index])

    def path(self, index: int) -> Path:
        return self.root / self.name(index)

    @property
    def source(self) -> str:
        return str(self.root)

    def extent(self, index: int) -> tuple[int, int]:
        """The stored width and height."""
        return image_extent(self.path(index))

    def subset(self, chosen: np.ndarray | Sequence[int] | slice) -> Self:
        part = copy.copy(self)
        part.names = self.names[chosen]
        part.kept = {}
        part.room = 0
        return part

    def resized(self, size: Size, fit: Fit = "both") -> Self:
        other = self.subset(slice(None))
        other.size = size
        other.fit = fit
        return other

    def digest(self, index: int) -> str:
        """A hash of the file's content, and of the range in which it is read."""
        digest = hashlib.sha256(self.path(index).read_bytes())
        digest.update(repr(self.pixel_range).encode())
        return digest.hexdigest()

    def keep(self, now: bool) -> None:
        """Keep as many images as fit in memory, once they are decoded. With `now`, decode those at once."""
        if self.size and len(self) <= MOST_KEPT and not isinstance(self.kept, PackedDict):
            self.room = MEMORY
            if now:
                list(in_threads(lambda index: self.room > 0 and self[index], range(len(self))))
                self.kept = PackedDict(pack(self.kept))
                self.room = 0
