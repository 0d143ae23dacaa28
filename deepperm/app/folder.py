"""The run folder, which belongs to one set of settings and to one running job at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from deepperm.app.errors import FolderTakenError
from deepperm.storage.atomic import atomically

# These may change between the sittings of a run, since they don't change its result.
FREE = ("callbacks", "data.workers", "logger", "trainer.enable_progress_bar", "trust")
RESULTS = ("last.ckpt", "metrics.json", "model.ckpt")


@contextmanager
def claim(folder: Path, config: dict[str, Any], rank: int) -> Iterator[None]:
    """Hold the folder, unless it has another run in it."""
    _compare(folder, config)
    if rank:
        yield
        return
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=5)
    except Timeout:
        raise FolderTakenError(f"another job is running in {folder}") from None
    with lock:
        _compare(folder, config)
        for leftover in [*folder.glob(".*.partial"), *folder.glob("error*.txt")]:
            leftover.unlink()
        yield


def write_config(folder: Path, config: dict[str, Any]) -> None:
    with atomically(folder / "config.yaml") as scratch:
        OmegaConf.save(config, scratch)


def _compare(folder: Path, config: dict[str, Any]) -> None:
    if not (folder / "config.yaml").exists():
        if found := next((name for name in RESULTS if (folder / name).exists()), None):
            raise FolderTakenError(f"{folder} already has a {found}: choose another output")
        return
    before, now = _flat(OmegaConf.to_container(OmegaConf.load(folder / "config.yaml"))), _flat(config)
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not key.startswith(FREE):
            raise FolderTakenError(
                f"{folder} holds a run with {key}={before.get(key)}, not {now.get(key)}: choose another output"
            )


def _flat(node: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(node, dict):
        return {prefix.rstrip("."): node}
    return {key: value for name, child in node.items() for key, value in _flat(child, f"{prefix}{name}.").items()}
