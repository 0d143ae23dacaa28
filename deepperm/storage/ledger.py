"""Which files in a folder deepperm wrote. Only those may be replaced or deleted, and none of them is data."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

from deepperm.errors import UserError

LEDGER = ".deepperm"


class Ledger:
    """A list of names in a hidden file. A name is added before its file is written."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LEDGER

    def names(self) -> set[str]:
        lines = self.path.read_text().split() if self.path.exists() else []
        return {unquote(line, errors="surrogateescape") for line in lines}

    def add(self, names: Iterable[str]) -> None:
        with self.path.open("a") as file:
            file.write("".join(f"\n{quote(name, errors='surrogateescape')}" for name in names))

    def find(self, patterns: Iterable[str]) -> list[str]:
        """The names of the files that match, whoever wrote them."""
        return [path.relative_to(self.folder).as_posix() for pattern in patterns for path in self.folder.glob(pattern)]

    def check(self, names: Iterable[str]) -> None:
        """Refuse if writing any of these would replace somebody else's file."""
        ours = self.names()
        for name in names:
            if name not in ours and os.path.lexists(self.folder / name):
                raise UserError(f"{self.folder / name} would be replaced: move it, or choose another output")

    def reserve(self, name: str) -> Path:
        """The path at which to write a file."""
        self.check([name])
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name not in self.names():
            self.add([name])
        return path
