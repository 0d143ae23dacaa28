"""Images' region descriptors: in memory for one batch, or computed once and then read from the cache."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.transforms.v2.functional import center_crop

from deepperm.data.images.files import ImageFiles, in_threads
from deepperm.data.images.in_memory import ImageList, as_bytes
from deepperm.nn import Backbone
from deepperm.nn.speed import fastest_precision
from deepperm.parts import CellDescriber, Describer, Descriptors
from deepperm.parts.descriptors import signed_root
from deepperm.progress import Progress
from deepperm.storage.cache import Cache, digest

BATCH_SIZE = 32


class DescribedImages:
    """The descriptors of some images, by their index. All are computed when the first is asked for."""

    def __init__(
        self, backbone: Backbone, describer: CellDescriber | Describer, images: ImageFiles | ImageList
    ) -> None:
        self.backbone = backbone
        self.describer = describer
        self.images = images
        self.device = backbone.mean.device
        self._described: list[Descriptors] = []

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Descriptors:
        self._described = self._described or self.describe(range(len(self)))
        return self._described[index]

    def stack(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([self[index].descriptors for index in indices])

    def full_image(self, index: int, descriptor: str) -> Tensor:
        """One of the baseline's descriptors, by its name."""
        vector = self[index].last_layer if descriptor == "last_layer" else self[index].whole
        return self.last_layer(index) if vector is None else vector.clone()  # a view would keep a file mapped

    def describe(self, indices: Sequence[int]) -> list[Descriptors]:
        resized = self.images.resized(self.describer.size, self.describer.fit)
        pixels = [as_bytes(image).to(self.device) for image in in_threads(resized.__getitem__, indices)]
        is_mixed = self.describer.mixed_precision and fastest_precision(self.device.type) == "bf16-mixed"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=is_mixed):
            return self.describer.batch(self.backbone, pixels)

    def last_layer(self, index: int) -> Tensor:
        """The uncut network's output for the central square that suits it, as signed roots of unit length."""
        image = self.images.resized(round(self.backbone.input_size / self.backbone.crop_share), "short")[index]
        square = center_crop(image, [self.backbone.input_size])
        with torch.autocast(self.device.type, enabled=False):
            return normalize(signed_root(self.backbone.last_layer(square[None].to(self.device))))[0]


class DescriptorCache:
    """An entry is keyed by the image's content, the describer's settings and the backbone's weights."""

    def __init__(self, backbone: Backbone, describer: CellDescriber | Describer) -> None:
        weights = backbone.fingerprint()
        self.backbone = backbone
        self.describer = describer
        self.regions = Cache("descriptors", weights, describer)
        self.last_layers = Cache("last_layer", weights, backbone.input_size, backbone.crop_share)


class CachedImages(DescribedImages):
    """These needn't fit in memory together."""

    def __init__(self, cache: DescriptorCache, images: ImageFiles | ImageList) -> None:
        super().__init__(cache.backbone, cache.describer, images)
        self.cache = cache
        self.keys = list(in_threads(images.digest, range(len(images))))

    def __getitem__(self, index: int) -> Descriptors:
        return self.on_cpu(index).to(self.device)

    def on_cpu(self, index: int) -> Descriptors:
        """Only the rows that get used are read."""
        entry = self.cache.regions.get(self.keys[index], lambda: self.describe([index])[0].tensors())
        return Descriptors(**entry)

    def fill(self, indices: Sequence[int], work: Progress | None = None) -> None:
        """Describe those that the cache lacks, in batches."""
        for start in range(0, len(indices), BATCH_SIZE):
            batch = indices[start : start + BATCH_SIZE]
            if missing := [index for index in batch if self.cache.regions.read(self.keys[index]) is None]:
                for index, descriptors in zip(missing, self.describe(missing), strict=True):
                    self.cache.regions[self.keys[index]] = descriptors.tensors()
            if work:
                work.advance(len(batch))

    def fingerprint(self) -> str:
        """A hash of all that the descriptors depend on."""
        return digest(self.cache.regions.folder.name, self.keys)

    def last_layer(self, index: int) -> Tensor:
        compute = super().last_layer
        entry = self.cache.last_layers.get(self.keys[index], lambda: {"vector": compute(index)})
        return entry["vector"].to(self.device, copy=True)
