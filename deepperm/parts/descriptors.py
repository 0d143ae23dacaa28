"""Describing the regions of an image. A region is a box, and its descriptor is a vector of d network features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import roi_align
from torchvision.transforms.v2.functional import resize

from deepperm.assignment.products import inner_products
from deepperm.errors import UserError

MIN_SIDE = 64  # pixels that a shorter side is stretched to, so that every network has a feature map left
CROPS_PER_BATCH = 32


class Network(Protocol):
    """The part of `deepperm.nn.Backbone` that is needed here."""

    channels: int
    width: int
    patch: int
    mean: Tensor

    def __call__(self, images: Tensor) -> Tensor: ...
    def feature_map(self, images: Tensor) -> Tensor: ...
    def map_and_last_layer(self, images: Tensor) -> tuple[Tensor, Tensor]: ...


class Descriptors(NamedTuple):
    """One image's regions, and what they look like."""

    descriptors: Tensor
    """(regions, d), of unit length, in float16."""
    boxes: Tensor
    """(regions, 4), as fractions of the image."""
    whole: Tensor
    """(d,): the full image, described in the same way."""
    last_layer: Tensor | None = None
    """The uncut network's output for the full image, if the same pass has given it."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self._asdict().items() if tensor is not None}

    def to(self, device: torch.device) -> "Descriptors":
        return Descriptors(**{name: tensor.to(device) for name, tensor in self.tensors().items()})


@dataclass(frozen=True)
class Describer:
    """Computes a descriptor for each region of an image.

    By default the network sees the image once, and a descriptor is the mean of the feature map over its region: the
    paper's 'C' (convolutional) descriptors. With `crop` it sees each region alone: the 'FC' (fully connected) ones.

    Args:
        regions: gives an image's boxes (regions, 4), as fractions of its width and height.
        size: the long side at which to read images.
        crop: rescale each region to this many pixels a side, and pass it through the network by itself.
        square_root: take each entry's signed root before normalising.
        mirror: describe half of the regions in the mirrored image, and the full image in both.
    """

    regions: Callable[[Tensor], Tensor]
    size: int = 768
    crop: int | None = None
    square_root: bool = True
    mirror: bool = False
    fit: ClassVar[Literal["long"]] = "long"
    mixed_precision: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.size < 1 or (self.crop or 0) < 0:
            raise UserError(f"size and crop must be positive numbers of pixels, not {self.size} and {self.crop}")

    def width(self, network: Network) -> int:
        """d, the number of entries in a descriptor."""
        return network.width if self.crop else network.channels

    def require(self, network: Network, parts: int, capacity: int) -> None:
        """Refuse parts that would need more regions than an image has."""
        count = getattr(self.regions, "count", None)
        if count is not None and parts * capacity > count:
            raise UserError(
                f"model.discovery.parts={parts} of capacity {capacity} "
                f"don't fit in model.describer.regions.count={count}"
            )

    def batch(self, network: Network, images: Sequence[Tensor]) -> list[Descriptors]:
        """One at a time, as their shapes differ."""
        return [self(network, image) for image in images]

    @torch.no_grad()
    def __call__(self, network: Network, image: Tensor) -> Descriptors:
        """Describe a uint8 image (3, height, width) that is on the network's device."""
        boxes = self.regions(image).to(image.device)
        if not self.mirror:
            descriptors, whole = self._describe(network, image, boxes)
            return Descriptors(descriptors.half(), boxes, whole)
        first_half, second_half = boxes.tensor_split(2)
        plain, plain_whole = self._describe(network, image, first_half)
        mirrored, mirrored_whole = self._describe(network, image.flip(2), _mirror_boxes(second_half))
        descriptors = torch.cat([plain, mirrored])
        whole = normalize(plain_whole + mirrored_whole, dim=0)
        return Descriptors(descriptors.half(), boxes, whole)

    def _describe(self, network: Network, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Unit vectors (regions, d) for the boxes, and one (d,) for the full image."""
        resized = resize(image, [_input_side(side, network.patch) for side in image.shape[1:]])[None]
        if self.crop:
            region_features = _crop_features(network, image, boxes, self.crop)
            side = max(self.crop, 224)
            whole_features = network(resize(resized, [side, side]))
            features = torch.cat([region_features, whole_features])
        else:
            whole_box = boxes.new_tensor([[0, 0, 1, 1]])
            features = pool_boxes(network.feature_map(resized)[0], torch.cat([boxes, whole_box]))
        if self.square_root:
            features = signed_root(features)
        vectors = normalize(features)
        return vectors[:-1], vectors[-1]


def _input_side(side: int, patch: int) -> int:
    """The length to which a side is resized: a whole number of the network's patches."""
    patches = round(max(side, MIN_SIDE) / patch)
    return max(patches, 1) * patch


def _crop_features(network: Network, image: Tensor, boxes: Tensor, side: int) -> Tensor:
    """The network's output (regions, d) for each box, cut out and rescaled to `side` pixels a side."""
    _, height, width = image.shape
    pixel_boxes = boxes * boxes.new_tensor([width, height, width, height])
    pixels = image[None] / 255
    features = []
    for batch in pixel_boxes.split(CROPS_PER_BATCH):
        crops = roi_align(pixels, [batch], side, aligned=True)
        features.append(network(crops))
    return torch.cat(features)


def _mirror_boxes(boxes: Tensor) -> Tensor:
    """Where fractional boxes lie once the image's left and right are swapped."""
    x0, y0, x1, y1 = boxes.unbind(1)
    return torch.stack([1 - x1, y0, 1 - x0, y1], 1)


def signed_root(vectors: Tensor) -> Tensor:
    """Each entry's square root, with its sign. It keeps a few large entries from outweighing the rest."""
    return vectors.sign() * vectors.abs().sqrt()


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Average a map (d, height, width) over fractional boxes (regions, 4), weighting each cell by its overlap.

    >>> pool_boxes(torch.tensor([[[1.0, 4.0]]]), torch.tensor([[0, 0, 0.75, 1]]))
    tensor([[2.]])
    """
    _, height, width = feature_map.shape
    column_weights = overlaps(boxes[:, 0], boxes[:, 2], width)
    row_weights = overlaps(boxes[:, 1], boxes[:, 3], height)
    cell_weights = row_weights[:, :, None] * column_weights[:, None, :]
    return inner_products(cell_weights.flatten(1), feature_map.flatten(1))


def overlaps(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """(intervals, cells): the share of each interval [low, high] that lies in each of the equal cells of [0, 1]."""
    edges = torch.linspace(0, 1, cells + 1, device=low.device)
    lengths = edges.clamp(low[:, None], high[:, None]).diff()
    return lengths / (high - low)[:, None]
