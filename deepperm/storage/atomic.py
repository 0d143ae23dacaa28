"""Writing a file so that a crash or a full disk never leaves half of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_FILES = f".{'[0-9a-f]' * 12}.partial"
"""Matches what a killed process may leave behind."""


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A scratch file that replaces `path` once it is complete."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as scratch:
        scratch.write_bytes(content)
