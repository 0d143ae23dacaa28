"""The weights from which a model starts: `pretrained` gives it a backbone, and `finetune` all of them."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from deepperm.app.config.settings import NAMED_STARTS, Config, absolute
from deepperm.errors import UserError, some
from deepperm.storage.blueprint import is_building_block, is_complete, without_downloads
from deepperm.storage.cache import hash_weights
from deepperm.storage.checkpoint import Checkpoint, load_weights, read_checkpoint, refuse_foreign
from deepperm.tasks import PartClassifier, Probe, Task


def checkpoint_key(config: Config) -> str | None:
    """The setting that names a checkpoint to start from, if there is one."""
    if config.get("finetune"):
        return "finetune"
    return None if config.get("pretrained") in (None, *NAMED_STARTS) else "pretrained"


def source(config: Config) -> str:
    """For a message."""
    key = checkpoint_key(config) or "pretrained"
    return f"{key}={config[key]}" if config[key] else "the backbone"


def stored(config: Config) -> Checkpoint:
    """The checkpoint to start from."""
    path = Path(config[checkpoint_key(config) or "pretrained"])
    return _read_once(path, config["trust"], path.stat().st_ctime_ns if path.exists() else 0)


def resolve(config: Config) -> Config:
    """The settings, with the backbone that the start stands for. A `control` is where that start started."""
    if key := checkpoint_key(config):
        config = config | {key: absolute(config[key])}
    if key == "finetune" and config["data"].get("pixel_range") is None and stored(config)["pixel_range"]:
        config["data"] = config["data"] | {"pixel_range": list(stored(config)["pixel_range"])}
    model = config["model"] | {"backbone": _backbone(config)}
    if model.get("control"):
        backbone = model["backbone"]
        was_published = key and "pretrained" in backbone and from_pretrained(config)
        model["control"] = backbone | {"pretrained": True} if was_published else without_downloads(backbone)
    return config | {"model": model}


def from_pretrained(config: Config) -> bool:
    """Whether the backbone goes back to published weights, through any number of checkpoints, or to random ones."""
    if checkpoint_key(config):
        return stored(config)["from_pretrained"]
    backbone = config["model"]["backbone"]
    return bool(backbone.get("pretrained", backbone["_target_"] == "deepperm.nn.Timm"))


def is_random(config: Config) -> bool:
    """Whether the backbone is known to start untrained. A class of the user's may bring weights."""
    is_loaded = checkpoint_key(config) or from_pretrained(config)
    return not is_loaded and _has_no_weights_of_its_own(config["model"]["backbone"])


def load(task: Task, facts: dict[str, Any], config: Config) -> None:
    """Give the task the weights of the checkpoint to start from, if there is one."""
    if checkpoint_key(config) == "finetune":
        _load_model(task, facts, config)
    elif checkpoint_key(config) == "pretrained":
        _load_backbone(task, config)


def fingerprint(task: Task, config: Config) -> str:
    """A hash of the starting weights. Random ones follow from the seed, and get none."""
    if checkpoint_key(config) == "finetune":
        return hash_weights(task)
    return hash_weights(task.backbone) if checkpoint_key(config) or from_pretrained(config) else ""


def describe(config: Config) -> str:
    backbone = config["model"]["backbone"]
    key = checkpoint_key(config)
    if from_pretrained(config):
        origin = f"the pretrained weights of {backbone.get('name', backbone['_target_'])}"
    elif _has_no_weights_of_its_own(backbone):
        origin = "random weights"
    else:
        origin = f"the weights that {backbone['_target_']} gives it"
    start = f"{config[key]}, which started from {origin}" if key else origin
    if config["model"].get("control"):
        verb = "starts from" if "schedule" in config["model"] else "is frozen at"
        return f"The backbone {verb} {start}. The baseline has {origin if key else 'random weights'}"
    scale = config["model"].get("schedule", {}).get("backbone_scale", 1)
    if start == "random weights" and scale < 0.1 and not backbone.get("frozen"):
        start += (
            f", but learns at only {scale} of the rate, as suits pretrained ones: try model.schedule.backbone_scale=1"
        )
    return f"The {'whole model' if key == 'finetune' else 'backbone'} starts from {start}"


def _has_no_weights_of_its_own(backbone: Config) -> bool:
    return "pretrained" in backbone or is_building_block(backbone["_target_"])


def _backbone(config: Config) -> Config:
    """A backbone with a `default` takes its architecture from the checkpoint to start from, if there is one."""
    backbone = config["model"]["backbone"]
    start = checkpoint_key(config) or config["pretrained"]
    if "default" in backbone:
        architecture = _stored_backbone(config) if checkpoint_key(config) else backbone["default"]
        if start != "finetune":  # AlexNet pretrains with stride 2 and transfers with its usual 4
            architecture = {key: value for key, value in architecture.items() if key != "stride"}
        backbone = architecture | {key: value for key, value in backbone.items() if key != "default"}
    if start is None:
        return backbone
    if start != "imagenet":
        return without_downloads(backbone)
    if "pretrained" not in backbone:
        raise UserError(f"pretrained=imagenet: {backbone['_target_']} has no ImageNet weights")
    return backbone | {"pretrained": True}


def _stored_backbone(config: Config) -> Config:
    backbone = stored(config)["config"]["model"].get("backbone")
    if backbone is None or not is_complete(backbone):
        raise UserError(f"{source(config)} doesn't say how to build its backbone: name one with backbone=")
    if not config["trust"]:
        refuse_foreign(backbone, source(config))
    return backbone


def _load_backbone(task: Task, config: Config) -> None:
    weights = stored(config)["state_dict"]
    weights = {key.removeprefix("backbone."): value for key, value in weights.items() if key.startswith("backbone.")}
    try:
        load_weights(task.backbone, weights, source(config))
    except UserError as error:
        backbone = stored(config)["config"]["model"].get("backbone", {})
        name = backbone.get("name", backbone.get("_target_"))
        raise UserError(f"choose the backbone that was pretrained, {name}: {error}") from None


def _load_model(task: Task, facts: dict[str, Any], config: Config) -> None:
    advice = "To keep only its backbone, use pretrained= in place of finetune="
    if isinstance(task, Probe | PartClassifier):
        raise UserError(f"a {type(task).__name__} is always fitted anew, so it can't go on from a model. {advice}")
    for kind in "attributes", "classes":
        learned = stored(config)["facts"].get(kind)
        if learned and kind in facts and list(learned) != list(facts[kind]):
            raise UserError(
                f"{source(config)} has the {kind} {some(learned, 12)}, "
                f"but the data has {some(facts[kind], 12)}. {advice}"
            )
    try:
        load_weights(task, stored(config)["state_dict"], source(config))
    except UserError as error:
        raise UserError(f"{error} The head and data.length must be the model's. {advice}") from None


@lru_cache(maxsize=1)
def _read_once(path: Path, trust: bool, changed_at: int) -> Checkpoint:
    return read_checkpoint(path, trust)
