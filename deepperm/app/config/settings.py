"""Settings as plain data, and refusing those that nothing would read."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from deepperm.errors import UserError, did_you_mean

type Config = dict[str, Any]
"""Resolved settings, or a section of them."""

PACKAGE = Path(__file__).resolve().parents[2]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
NAMED_STARTS = ("imagenet", "random")
"""What `pretrained` may be, beside a checkpoint."""
AUTO = "auto"
CHOSEN_SETTINGS = (
    *("data.size", "data.batches_per_epoch", "keep", "model.backbone.size", "model.early_sizes"),
    *("model.try_mirroring", "model.schedule.backbone_scale", "model.schedule.trained_share"),
)
"""Where a run replaces `AUTO` by what suits its data, and stores that."""
TOOL = {"checkpoint", "output", "trust", "overwrite"}
JOB = {"name", "output", "trust", "data", "trainer"}
RUN = {"seed", "pretrained", "finetune", "resume", "keep", "compile", "logger", "callbacks"}
PUZZLES = {"tiles", "grid", "turned", "gap"}
KNOWN = {
    "train": JOB | RUN | {"model", "backbone", "optimizer", "paper"},
    "evaluate": JOB | {"checkpoint"},
    "predict": TOOL | PUZZLES | {"input", "batch_size", "device", "pictures", "saliency", "skip_bad", "pixel_range"},
    "export": TOOL,
}


def resolve(config: DictConfig, command: str) -> Config:
    """A command's settings as dicts and lists. A key of the user's own is fine if another setting refers to it."""
    referred_to = re.findall(r"\$\{(?:[\w.]+:)?\.*(\w+)", OmegaConf.to_yaml(config))
    resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for key in resolved.keys() - KNOWN[command] - set(referred_to):
        namesakes = [dotted for dotted in flat(resolved) if dotted.endswith(f".{key}")]
        advice = f"did you mean {min(namesakes, key=len)}?" if namesakes else did_you_mean(key, KNOWN[command])
        raise UserError(f"{key} is no setting of this command: {advice}")
    callbacks = resolved.get("callbacks", {})
    for key, section in callbacks.items():
        if key != "save_minutes" and section is not None and not has_target(section):
            raise UserError(f"callbacks.{key} is no setting, and has no _target_: did you mean save_minutes?")
    return resolved


def has_target(section: object) -> bool:
    return isinstance(section, dict) and "_target_" in section


def flat(node: Any, prefix: str = "") -> Config:
    """The settings under their dotted keys."""
    if not isinstance(node, dict):
        return {prefix.rstrip("."): node}
    return {key: value for name, child in node.items() for key, value in flat(child, f"{prefix}{name}.").items()}


def absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().resolve())
