"""The weights from which a backbone starts."""

from typing import Any

from deepperm.app import checkpoint, instances
from deepperm.app.checkpoint import STARTS
from deepperm.app.instances import Config
from deepperm.errors import UserError
from deepperm.nn import Backbone


def resolve(config: Config) -> Config:
    """The model's settings, with the backbone that `pretrained` stands for.

    A probe's `control` gets the weights from which that pretraining started.
    """
    model, start = config["model"], config["pretrained"]
    if start is None:
        return model | ({"control": instances.offline(model["backbone"])} if "control" in model else {})
    backbone = _backbone(model["backbone"], start, config["trust"])
    if "control" not in model:
        return model | {"backbone": backbone}
    pretrained = start not in STARTS and "pretrained" in backbone and from_pretrained(config)
    return model | {
        "backbone": backbone,
        "control": backbone | {"pretrained": True} if pretrained else instances.offline(backbone),
    }


def from_pretrained(config: Config) -> bool:
    """Whether the backbone goes back to published weights, through any number of checkpoints, or to random ones."""
    if _is_file(config):
        return _stored(config)["from_pretrained"]
    backbone = config["model"]["backbone"]
    return bool(backbone.get("pretrained", backbone["_target_"] == "deepperm.nn.Timm"))


def load(backbone: Backbone, config: Config) -> None:
    """Give the backbone the weights of the checkpoint that `pretrained` names, if it names one."""
    if _is_file(config):
        stored = _stored(config)["state_dict"]
        weights = {key.removeprefix("backbone."): value for key, value in stored.items() if key.startswith("backbone.")}
        try:
            checkpoint.load_weights(backbone, weights, f"pretrained={config['pretrained']}")
        except UserError as error:
            own = _stored(config)["config"]["model"]["backbone"]
            raise UserError(
                f"choose the backbone that was pretrained, {own.get('name', own['_target_'])}: {error}"
            ) from None


def digest(backbone: Backbone, config: Config) -> str:
    """A hash of the weights. Random ones follow from the seed, and get none."""
    return backbone.hash_weights() if _is_file(config) or from_pretrained(config) else ""


def describe(config: Config, pretrained: bool) -> str:
    """`pretrained` is what `from_pretrained` says."""
    backbone = config["model"]["backbone"]
    if pretrained:
        origin = f"the pretrained weights of {backbone.get('name', backbone['_target_'])}"
    elif "pretrained" in backbone or backbone["_target_"] in checkpoint.BUILDING_BLOCKS:
        origin = "random weights"
    else:
        origin = f"the weights that {backbone['_target_']} gives it"
    source = f"{config['pretrained']}, which started from {origin}" if _is_file(config) else origin
    if "control" not in config["model"]:
        return f"The backbone starts from {source}"
    return f"The backbone is frozen at {source}. The baseline has {origin if _is_file(config) else 'random weights'}"


def _backbone(backbone: Config, start: str, trust: bool) -> Config:
    """A backbone with a `default` takes its architecture from the checkpoint, if `start` is one."""
    if "default" in backbone:
        source = (
            backbone["default"] if start in STARTS else checkpoint.read(start, trust)["config"]["model"]["backbone"]
        )
        # AlexNet pretrains with stride 2 and transfers with its usual 4.
        backbone = {key: value for key, value in source.items() if key != "stride"} | backbone
        del backbone["default"]
    if start != "imagenet":
        return instances.offline(backbone)
    if "pretrained" not in backbone:
        raise UserError(f"pretrained=imagenet: {backbone['_target_']} has no ImageNet weights")
    return backbone | {"pretrained": True}


def _is_file(config: Config) -> bool:
    return config["pretrained"] not in (None, *STARTS)


def _stored(config: Config) -> dict[str, Any]:
    return checkpoint.read(config["pretrained"], trust=True)  # nothing is built from it
