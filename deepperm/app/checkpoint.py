"""The model file: its format, and loading one without running anything that it names."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from deepperm import assignment, data, nn, parts, tasks
from deepperm.app import format_1, instances
from deepperm.data.splits import Record
from deepperm.errors import UserError
from deepperm.storage.atomic import atomically

FORMAT = 2
STARTS = ("imagenet", "random")
"""What `pretrained` may be, beside a checkpoint."""
BUILDING_BLOCKS = {
    f"{package.__name__}.{name}"
    for package in (assignment, data, nn, parts, tasks)
    for name in package.__all__
    if isinstance(getattr(package, name), type)
} | {f"torch.optim.{name}" for name in torch.optim.__all__ if isinstance(getattr(torch.optim, name), type)}


def header(config: dict[str, Any], module: data.Data, from_pretrained: bool) -> dict[str, Any]:
    """What, beside its `state_dict`, it takes to build a model again, and to know what it has seen."""
    return {
        "format": FORMAT,
        "config": {key: config[key] for key in ("name", "data", "model")},
        "facts": module.facts,
        "record": torch.frombuffer(bytearray(module.record.packed), dtype=torch.uint8),
        "pixel_range": module.pixel_range,
        "from_pretrained": from_pretrained,
    }


def record_of(stored: dict[str, Any]) -> Record | None:
    """Format 1 has none."""
    return None if stored["record"] is None else Record.from_bytes(stored["record"].numpy().tobytes())


def save(contents: dict[str, Any], path: Path) -> None:
    with atomically(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # after a failed write, PyTorch fails again at closing
            raise error.__context__ or error from None


def read(path: str | Path, trust: bool = False) -> dict[str, Any]:
    """The contents of a model.ckpt or last.ckpt."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"{path} is no file: a checkpoint is a run's model.ckpt or last.ckpt")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError, ValueError):
        raise UserError(f"{path} is damaged, or is not a deepperm checkpoint") from None
    if not isinstance(stored, dict) or not {"format", "config", "facts", "state_dict"} <= stored.keys():
        raise UserError(f"{path} is not a deepperm checkpoint")
    if stored["format"] not in (1, FORMAT):
        raise UserError(f"{path} has format {stored['format']}, and this deepperm reads {FORMAT}: upgrade deepperm")
    if not trust:
        refuse_foreign(stored["config"], path)
    return format_1.migrate_checkpoint(stored) if stored["format"] == 1 else stored


def refuse_foreign(settings: dict[str, Any], path: Path) -> None:
    if foreign := next(_foreign(settings), None):
        raise UserError(f"{path} names {foreign}, which is not part of deepperm. If you trust the file, add trust=True")


class Migrating(TorchCheckpointIO):
    """Has Lightning resume through `read`, and so from any format."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read(path, trust=True)  # the model is built from the command's settings


def restore(stored: dict[str, Any]) -> tasks.Task:
    """The task with its weights, in evaluation mode."""
    with torch.random.fork_rng(devices=[]):
        task = instances.task(instances.offline(stored["config"]["model"]), stored["facts"])
    load_weights(task, stored["state_dict"], "the checkpoint")
    task.pixel_range = stored["pixel_range"]
    return task.eval()


def load_weights(module: torch.nn.Module, weights: dict[str, Any], source: str) -> None:
    """Load all of the weights and nothing else, or raise."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()[:200]
        raise UserError(f"the weights of {source} don't fit this {type(module).__name__}: {first}") from None


def load(path: str | Path, *, trust: bool = False, device: str | torch.device = "cpu") -> tasks.Task:
    """A ready model, from that file alone.

    Args:
        trust: let the file name classes outside deepperm, such as your own backbone. They get imported and run.
    """
    return restore(read(path, trust)).to(device)


def _foreign(node: Any, key: Any = None) -> Iterator[str]:
    """Everything in a stored config that could import or fetch something."""
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _foreign(value, name)
    elif key in ("_target_", "_args_"):
        if key == "_args_" or str(node) not in BUILDING_BLOCKS:
            yield str(node)
    elif isinstance(node, list | tuple):
        for value in node:
            yield from _foreign(value)
    elif isinstance(node, str) and ("${" in node or (key == "name" and ":" in node)):
        yield node
