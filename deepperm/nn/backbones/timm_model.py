"""Any network from timm."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from deepperm.errors import UserError, did_you_mean
from deepperm.nn.backbones.backbone import Backbone
from deepperm.nn.speed import choose_attention_kernels, fastest_linear_layers

TRIAL_SIDE = 128  # of the blank image that shows what a network gives
ODD_SIDE = 112  # no model is published at it


class Timm(Backbone):
    """Any timm model, without its classifier. A transformer's vector also holds its class token.

    Args:
        stage: take the map from this stage or block (-2 is the last but one) and not from the end.
        fully_connected: take the vector from the model's own head, such as VGG's fc7.
        size: the input size that a plain transformer's position embedding is resampled to. Others still work.
            Some models, such as Swin, take only the size that they were published with.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool = True,
        grid: Sequence[int] = (1, 1),
        frozen: bool = False,
        stage: int | None = None,
        fully_connected: bool = False,
        size: int | None = None,
    ) -> None:
        import timm  # takes seconds
        from timm.layers import to_2tuple

        _check_timm_name(name, pretrained)
        self.name = name
        self.stage = stage
        self.fully_connected = fully_connected
        self.options: dict[str, Any] = {"num_classes": 0}
        if _is_resizable_transformer(name):
            self.options |= {"dynamic_img_size": True, "dynamic_img_pad": True} | ({"img_size": size} if size else {})
        try:
            network: Any = timm.create_model(name, pretrained, **self.options)
        except OSError as error:
            raise UserError(
                f"the weights of {name} can't be fetched. Run this once on a machine that reaches Hugging Face "
                f"and shares its cache with this one: {error}"
            ) from error
        super().__init__(network, 1, grid, frozen, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        self.patch = to_2tuple(getattr(getattr(network, "patch_embed", None), "patch_size", 1))[0]
        self.only_size = only_size(name)
        self.input_size = self.only_size or size or network.pretrained_cfg["input_size"][-1]
        self.crop_share = min(network.pretrained_cfg.get("crop_pct", 1.0), 1.0)
        self.class_token = stage is None and getattr(network, "num_prefix_tokens", 0) > 0
        self._attentions = [module for module in network.modules() if getattr(module, "fused_attn", False)]
        _check_stage(network, name, stage)
        self._measure()

    def forward(self, images: Tensor) -> Tensor:
        if self.fully_connected:
            return self.network(self.normalise(images))
        if not self.class_token:
            return super().forward(images)
        tokens, (feature_map,) = self._intermediates(self.normalise(images), indices=1, norm=True)
        return torch.cat([tokens[:, 0], self.pool(feature_map)], 1)

    def last_layer(self, images: Tensor) -> Tensor:
        """What the model's classifier reads or, for a transformer, its class token and the mean of its patches."""
        prefix = getattr(self.network, "num_prefix_tokens", 0)
        if not prefix:
            return self.network(self.normalise(images))
        tokens = self.network.forward_features(self.normalise(images))
        return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1)], 1)

    def map_and_last_layer(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.class_token:
            tokens, (feature_map,) = self._intermediates(self.normalise(images), indices=1, norm=True)
            return feature_map, torch.cat([tokens[:, 0], feature_map.mean((2, 3))], 1)
        if self.stage is None and self._ends_in_a_map:
            feature_map = self.feature_map(images)
            return feature_map, self.network.forward_head(feature_map)
        return super().map_and_last_layer(images)

    def extract(self, normalised: Tensor) -> Tensor:
        if self.stage is not None:
            return self._intermediates(normalised, indices=[self.stage], stop_early=True, intermediates_only=True)[0]
        if self._ends_in_a_map:
            return self.network.forward_features(normalised)
        return self._intermediates(normalised, indices=1, norm=True, intermediates_only=True)[0]

    def layers_in_order(self) -> list[list[nn.Parameter]]:
        """The stem, then each block, then the final normalisation."""
        from timm.models import group_parameters

        groups = group_parameters(self.network, self.network.group_matcher())
        return [[self.network.get_parameter(name) for name in groups[number]] for number in sorted(groups)]

    def late_block(self) -> nn.Module | None:
        """Three quarters of the way up. Later tokens have lost their place, and earlier ones their meaning."""
        if "dynamic_img_size" not in self.options or self.stage is not None:
            return None
        return self.network.blocks[max(3 * len(self.network.blocks) // 4 - 1, 0)]

    def recipe(self) -> dict[str, Any]:
        return {"library": "timm", "name": self.name, "options": self.options, "stage": self.stage}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _measure(self) -> None:
        """Find the map's layout and depth, and freeze the weights that go unused, as DDP would wait for them."""
        side = self.only_size or TRIAL_SIDE
        blank = torch.zeros(1, 3, side, side)
        self.eval()
        self._ends_in_a_map = _ends_in_a_map(self.network, blank)
        try:
            vector = self(blank)
            with torch.no_grad():
                self.channels = self.feature_map(blank).shape[1]
        except (AssertionError, AttributeError) as error:
            raise UserError(f"timm gives no feature map of {self.name}: choose another model") from error
        self.width = vector.shape[1]
        if not self.frozen:
            weights = [one for one in self.parameters() if one.requires_grad]
            gradients = torch.autograd.grad(vector.sum(), weights, allow_unused=True)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.requires_grad_(gradient is not None)
        self.train()

    def _intermediates(self, normalised: Tensor, **options: Any) -> Any:
        choose_attention_kernels(self._attentions, normalised.device)
        with fastest_linear_layers(normalised.device):
            return self.network.forward_intermediates(normalised, **options)


@cache
def only_size(name: str) -> int | None:
    """The side of a timm model's images, if it takes no other. Some that are listed as such do, so they are tried."""
    import timm

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not (config and config.fixed_input_size) or _is_resizable_transformer(name):
        return None
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            timm.create_model(name).eval()(torch.zeros(1, 3, ODD_SIDE, ODD_SIDE))
    except (AssertionError, RuntimeError, ValueError):
        return config.input_size[-1]
    return None


def _is_resizable_transformer(name: str) -> bool:
    return name.startswith(("vit_", "deit", "eva")) and "relpos" not in name


@torch.no_grad()
def _ends_in_a_map(network: Any, blank: Tensor) -> bool:
    """Whether `forward_features` gives (images, channels, rows, columns), and not tokens."""
    if hasattr(network, "patch_embed") or getattr(network, "output_fmt", "NCHW") != "NCHW":
        return False
    features = network.forward_features(blank)
    return isinstance(features, Tensor) and features.ndim == 4


def _check_timm_name(name: str, pretrained: bool) -> None:
    """A name is an architecture, perhaps with a dot and the tag of its weights, or a source such as "hf-hub:..."."""
    import timm

    if ":" in name:
        return
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        close = get_close_matches(architecture, timm.list_models(), n=1)
        advice = f"did you mean {close[0]}?" if close else "timm.list_models() gives the names"
        raise UserError(f"timm has no model with the name {name!r}: {advice}")
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        advice = did_you_mean(name, timm.list_pretrained(f"{architecture}.*") or [architecture])
        raise UserError(f"timm has no weights with the name {name!r}: {advice}") from None
    if pretrained and not (config and config.has_weights):
        raise UserError(f"timm has no weights for {name!r}: choose another model, or set pretrained to false")


def _check_stage(network: Any, name: str, stage: int | None) -> None:
    if stage is None:
        return
    if not hasattr(network, "forward_intermediates"):
        raise UserError(f"timm can't cut {name} at a stage: set backbone.stage=null")
    stages = len(network.feature_info)
    if not -stages <= stage < stages:
        raise UserError(f"backbone.stage must be null or from {-stages} to {stages - 1} for {name}, not {stage}")
