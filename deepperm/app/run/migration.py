"""Going on in a run folder that an earlier version began."""

import copy
from functools import reduce
from operator import getitem
from typing import Any

from deepperm.app.config.settings import AUTO, CHOSEN_SETTINGS, NAMED_STARTS, Config, absolute, flat
from deepperm.storage.settings_migration import migrate_model_settings

MOVED_CLASSES = {
    "deepperm.app.probing.OnlineProbe": "deepperm.app.callbacks.OnlineProbe",
    "deepperm.app.tracking.Tracker": "deepperm.app.loggers.CSV",
    "deepperm.app.tracking.WandB": "deepperm.app.loggers.WandB",
}
NEW_SETTINGS: dict[str, list[Any]] = {
    "data.copies": ["similar"],
    "data.use_all": [False],
    "keep": ["best", "last", AUTO],
    "model.baseline": ["best", "pooled"],
    "model.cache_test": [True],
    "model.describer.regions.size": [320],
    "model.early_sizes": [[], AUTO],
    "model.try_mirroring": [False, AUTO],
    "model.schedule.decay": ["cosine"],
    "model.schedule.trained_share": [1.0, AUTO],
}
"""With the values that presets give them, if not null. A run that began without one stays without it."""
CHANGED_DEFAULTS = {
    "data.encoding": ("utf-8-sig", None),
    "data.sequences": (16, None),
    "model.head._target_": ("deepperm.nn.PositionHead", "deepperm.nn.ScoreHead"),
    "trainer.max_epochs": (6, 4),
}
"""With format 2, and now."""
CHANGED_SINCE_FORMAT_1 = CHANGED_DEFAULTS | {
    "data.augment.colour": (0.3, 0.0),
    "data.augment.flip": (True, False),
    "data.augment.rotation": (12, 0),
    "data.augment.shift": (0.04, 0.0),
    "data.augment.zoom": (0.15, 0.0),
    "data.test": (0.1, 0.2),
}


def migrate_config(stored: Config) -> Config:
    """A config.yaml, in today's terms."""
    for section in stored.get("logger"), *stored.get("callbacks", {}).values():
        if isinstance(section, dict) and section.get("_target_") in MOVED_CLASSES:
            section["_target_"] = MOVED_CLASSES[section["_target_"]]
    if stored.get("pretrained") not in (None, *NAMED_STARTS):
        stored["pretrained"] = absolute(stored["pretrained"])
    return stored | {"model": migrate_model_settings(stored["model"])}


def continued(config: Config, stored: Config | None) -> Config:
    """The settings of the command that began a run.

    Where the run has chosen a setting, or its default has changed since, that is the `stored` one.
    """
    if stored is None:
        return config
    before = flat(stored)
    is_earlier = "keep" not in before
    changed = (CHANGED_DEFAULTS if "data.copies" in before else CHANGED_SINCE_FORMAT_1) if is_earlier else {}
    config = copy.deepcopy(config)
    for key, value in flat(config).items():
        *parents, name = key.split(".")
        if key not in before:
            if is_earlier and value in NEW_SETTINGS.get(key, []):
                del reduce(getitem, parents, config)[name]
        elif changed.get(key) == (before[key], value) or (value == AUTO and key in CHOSEN_SETTINGS):
            reduce(getitem, parents, config)[name] = before[key]
    return config
