"""Networks that turn images into feature maps and vectors, with their own preprocessing."""

import hashlib
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, Self

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torchvision.ops import Conv2dNormActivation

from deepperm.errors import UserError, did_you_mean

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """What every job asks of a network. To add your own, subclass this and pass it your `network`.

    Images are (batch, 3, height, width), as uint8 or as floats in [0, 1].

    Args:
        network: maps normalised images to a feature map, unless `extract` is overridden.
        channels: the depth of that map.
        grid: the vector is the map, averaged over this many rows and columns of cells and flattened.
        frozen: keep the weights and batch statistics as they are.
    """

    mean: Tensor
    std: Tensor
    patch = 1
    """Sides that are multiples of this are covered exactly by the map."""
    input_size = 224
    """The side of the square images that suit `last_layer`."""
    crop_share = 1.0
    """The share of an image's short side that such a square, cut from its centre, should cover."""

    def __init__(
        self,
        network: nn.Module,
        channels: int,
        grid: Sequence[int] = (1, 1),
        frozen: bool = False,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        if len(grid) != 2 or min(grid) < 1:
            raise UserError(f"grid must be a positive number of rows and of columns, such as [2,2], not {grid}")
        self.network: Any = network.requires_grad_(False) if frozen else network
        self.channels, self.grid, self.frozen = channels, (grid[0], grid[1]), frozen
        self.width = channels * grid[0] * grid[1]
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        """One vector an image: (batch, width)."""
        return self.pool(self.feature_map(images))

    def feature_map(self, images: Tensor) -> Tensor:
        """(batch, channels, rows, columns)."""
        return self.extract(self.normalise(images))

    def last_layer(self, images: Tensor) -> Tensor:
        """One vector an image from the end of the network, even if the map is taken from an earlier stage."""
        return self(images)

    def extract(self, normalised: Tensor) -> Tensor:
        return self.network(normalised)

    def pool(self, feature_map: Tensor) -> Tensor:
        cells = feature_map if feature_map.shape[2:] == self.grid else adaptive_avg_pool2d(feature_map, self.grid)
        return cells.flatten(1)

    def normalise(self, images: Tensor) -> Tensor:
        scale = 1 if images.is_floating_point() else 255
        return (images - self.mean * scale).div_(self.std * scale).contiguous(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    @torch.no_grad()
    def measure_stride(self) -> int:
        """The pixels between neighbouring cells of the map.

        An image's side over the map's would be wrong for networks that pad or lose a border, as ViTs and AlexNet
        do. So this counts the columns that the map gains when the image gets wider.
        """
        added = 1344  # 64 · 21, a multiple of every usual stride
        was_training = self.training
        self.eval()
        narrow = self.feature_map(self.mean.new_zeros(1, 3, 224, 224))
        wide = self.feature_map(self.mean.new_zeros(1, 3, 224, 224 + added))
        self.train(was_training)
        gained = wide.shape[3] - narrow.shape[3]
        if gained < 1:
            raise UserError("the backbone's map doesn't grow with the image, so it has no stride: choose another")
        return round(added / gained)

    def recipe(self) -> dict[str, Any]:
        """How to build `network` without deepperm."""
        return {"library": "custom", "name": type(self).__qualname__}

    def fingerprint(self) -> str:
        """A hash of the architecture and the weights."""
        return self.hash_weights(repr((self, self.grid, self.recipe())))

    def hash_weights(self, prefix: str = "") -> str:
        digest = hashlib.sha256(prefix.encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


class SmallCNN(Backbone):
    """A stack of 3×3 convolutions, each with batch normalisation and a ReLU.

    A layer with a stride above 3 takes whole patches of that size, such as one digit each.
    """

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 64, 128, 128),
        strides: Sequence[int] = (2, 2, 1, 2, 1),
        grid: Sequence[int] = (1, 1),
        frozen: bool = False,
    ) -> None:
        if len(widths) != len(strides):
            raise UserError(f"widths and strides must be equally long, unlike {widths} and {strides}")
        if not widths or min(*widths, *strides) < 1:
            raise UserError(f"widths and strides must be lists of positive numbers, unlike {widths} and {strides}")
        self.layers = [
            [before, after, max(stride, 3), stride, int(stride <= 3)]
            for before, after, stride in zip([3, *widths], widths, strides, strict=False)
        ]
        network = nn.Sequential(*(Conv2dNormActivation(*layer) for layer in self.layers))
        super().__init__(network, widths[-1], grid, frozen)

    def recipe(self) -> dict[str, Any]:
        return {"library": "torchvision", "name": "Conv2dNormActivation", "layers": self.layers}


class AlexNet(Backbone):
    """The five convolutions of torchvision's AlexNet. DeepPermNet gives the first a `stride` of 2."""

    def __init__(
        self, pretrained: bool = False, stride: int = 4, grid: Sequence[int] = (3, 3), frozen: bool = False
    ) -> None:
        if stride < 1:
            raise UserError(f"stride must be at least 1, not {stride}")
        network = torchvision.models.alexnet(weights="DEFAULT" if pretrained else None).features
        network[0].stride = (stride, stride)
        for layer in network:
            if isinstance(layer, nn.Conv2d) and not pretrained:  # the default start fades away without normalisation
                nn.init.kaiming_normal_(layer.weight)
        super().__init__(network, 256, grid, frozen)

    def extract(self, normalised: Tensor) -> Tensor:
        return self.network[:-1](normalised)

    def recipe(self) -> dict[str, Any]:
        return {"library": "torchvision", "name": "alexnet", "stride": self.network[0].stride[0]}


class Timm(Backbone):
    """Any timm model, without its classifier. A transformer's vector also holds its class token.

    Args:
        stage: take the map from this stage or block (-2 is the last but one) and not from the end.
        fully_connected: take the vector from the model's own head, such as VGG's fc7.
        size: the input size that a transformer's position embedding is resampled to. Others still work.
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

        _check_timm_name(name, pretrained)
        self.name, self.stage, self.fully_connected = name, stage, fully_connected
        self.options: dict[str, Any] = {"num_classes": 0}
        if name.startswith(("vit_", "deit", "eva")):
            self.options |= {"dynamic_img_size": True, "dynamic_img_pad": True} | ({"img_size": size} if size else {})
        network: Any = timm.create_model(name, pretrained, **self.options)
        channels = network.num_features if stage is None else _stage_channels(network, name, stage)
        super().__init__(network, channels, grid, frozen, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        self.patch = getattr(getattr(network, "patch_embed", None), "patch_size", [1])[0]
        self.input_size = size or network.pretrained_cfg["input_size"][-1]
        self.crop_share = min(network.pretrained_cfg.get("crop_pct", 1.0), 1.0)
        self.class_token = stage is None and getattr(network, "num_prefix_tokens", 0) > 0
        self.width = network.head_hidden_size if fully_connected else self.width + channels * self.class_token
        self._attentions = [module for module in network.modules() if getattr(module, "fused_attn", False)]
        if stage is not None and not frozen:  # DDP would wait for gradients from the stages that are cut off
            self.eval()(torch.zeros(1, 3, 64, 64)).sum().backward()
            for parameter in self.train().parameters():
                parameter.requires_grad_(parameter.grad is not None).grad = None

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

    def extract(self, normalised: Tensor) -> Tensor:
        if self.stage is not None:
            return self._intermediates(normalised, indices=[self.stage], stop_early=True, intermediates_only=True)[0]
        if hasattr(self.network, "patch_embed"):
            return self._intermediates(normalised, indices=1, norm=True, intermediates_only=True)[0]
        return self.network.forward_features(normalised)

    def _intermediates(self, normalised: Tensor, **options: Any) -> Any:
        # On the CPU, fused attention's backward in bfloat16 is five times slower than two products.
        fused = not (normalised.is_cpu and torch.is_autocast_enabled("cpu"))
        for attention in self._attentions:
            attention.fused_attn = fused
        return self.network.forward_intermediates(normalised, **options)

    def recipe(self) -> dict[str, Any]:
        return {"library": "timm", "name": self.name, "options": self.options, "stage": self.stage}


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


def _stage_channels(network: Any, name: str, stage: int) -> int:
    if not hasattr(network, "forward_intermediates"):
        raise UserError(f"timm can't cut {name} at a stage: set backbone.stage=null")
    stages = len(network.feature_info)
    if not -stages <= stage < stages:
        raise UserError(f"backbone.stage must be null or from {-stages} to {stages - 1} for {name}, not {stage}")
    return network.feature_info[stage]["num_chs"]
