"""Each class's parts, discovered once and then read from the cache."""

from functools import lru_cache

import torch
from torch import Tensor

from deepperm.parts import ClassParts, Discovery, Whitening, moments
from deepperm.storage.cache import Cache
from deepperm.tasks.described import DescribedImages


class FoundParts:
    """An entry is keyed by the training images' descriptors, their `targets`, and the settings of `discovery`."""

    def __init__(self, images: DescribedImages, targets: Tensor, discovery: Discovery, seed: int) -> None:
        self.images, self.targets, self.discovery, self.seed = images, targets, discovery, seed
        self.turns = targets.cumsum(0) - 1  # an image's number within each of its classes
        descriptors = (images[index].descriptors for index in range(len(images)))
        total = Cache("moments").get(images.fingerprint, lambda: {"total": moments(descriptors)})["total"]
        self.whitening = Whitening.from_moments(total.to(images.backbone.mean.device), discovery.ridge)
        cache = Cache("parts", images.fingerprint, targets.tolist(), discovery, seed)
        self.of_class = lru_cache(4)(lambda label: ClassParts(**cache.get(str(label), lambda: self._discover(label))))

    def without(self, index: int, models: Tensor) -> Tensor:
        """All classes' `models`, less what one training image has added to those of its classes."""
        own = models.clone().unflatten(0, (-1, self.discovery.parts))
        for label in self.targets[index].nonzero()[:, 0].tolist():
            parts = self.of_class(label)
            own[label] += (parts.held_out[self.turns[index, label]] - parts.models).to(own)
        return own.flatten(0, 1)

    def _discover(self, label: int) -> dict[str, Tensor]:
        marks = self.targets[:, label]
        positives, others = marks.nonzero()[:, 0], (~marks).nonzero()[:, 0]
        others = others[torch.randperm(len(others), generator=torch.Generator().manual_seed(self.seed))]
        negatives = (others if len(others) else positives)[: self.discovery.negatives]
        stacks = self.images.stack(positives.tolist()), self.images.stack(negatives.tolist())
        return self.discovery(*stacks, self.whitening, self.seed)._asdict()
