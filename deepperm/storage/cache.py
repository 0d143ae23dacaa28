"""Results that are dear to compute, kept in the user's cache folder under a hash of all that they depend on."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors.torch import load_file, save_file
from torch import Tensor

from deepperm.storage.atomic import atomically

Entry = dict[str, Tensor]


def cache_folder() -> Path:
    return Path(os.environ.get("DEEPPERM_CACHE") or user_cache_path("deepperm"))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Cache:
    """One file an entry, in a folder named after `kind` and the `dependencies` that all entries share."""

    def __init__(self, kind: str, *dependencies: object) -> None:
        self.folder = cache_folder() / kind / digest(*dependencies)

    def __contains__(self, key: str) -> bool:
        return (self.folder / key).exists()

    def __getitem__(self, key: str) -> Entry:
        return load_file(self.folder / key)

    def __setitem__(self, key: str, entry: Entry) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomically(self.folder / key) as scratch:
            save_file({name: value.detach().cpu().contiguous().clone() for name, value in entry.items()}, scratch)

    def get(self, key: str, compute: Callable[[], Entry]) -> Entry:
        if key not in self:
            with torch.no_grad():
                self[key] = compute()
        return self[key]
