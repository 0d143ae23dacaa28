"""Refusing settings that nothing would read."""

import re
from collections.abc import Collection

from omegaconf import DictConfig, OmegaConf

from deepperm.errors import UserError, did_you_mean

TOOL = {"checkpoint", "output", "trust", "overwrite"}
JOB = {"name", "output", "trust", "data", "trainer"}
KNOWN = {
    "fit": JOB | {"seed", "pretrained", "model", "backbone", "optimizer", "logger", "callbacks"},
    "evaluate": JOB | {"checkpoint"},
    "predict": TOOL | {"input", "batch_size", "device", "pictures", "saliency", "tiles", "skip_bad", "pixel_range"},
    "export": TOOL,
}


def check_keys(config: DictConfig, command: str) -> None:
    """A key of the user's own is fine if another setting refers to it."""
    referred_to = re.findall(r"\$\{(?:[\w.]+:)?\.*(\w+)", OmegaConf.to_yaml(config))
    _refuse_unknown([key for key in config if key not in referred_to], KNOWN[command], "")
    if command == "fit":
        values = [key for key, own in config.callbacks.items() if not (own is None or "_target_" in _keys(own))]
        _refuse_unknown(values, {"save_minutes"}, "callbacks.")


def _keys(section: object) -> Collection[object]:
    return section.keys() if isinstance(section, DictConfig) else ()


def _refuse_unknown(keys: Collection[object], known: Collection[str], prefix: str) -> None:
    for key in map(str, keys):
        if key not in known:
            raise UserError(f"{prefix}{key} is no setting of this command: {did_you_mean(key, known)}")
