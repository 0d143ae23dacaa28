"""The stages of fitting parts that see all training images at once: discovery, the SVM and the baseline.

Images, then classes, are shared out over the processes. Each result is cached, so a stopped run loses little.
"""

import logging
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from deepperm.data.split import Split
from deepperm.parts import Baseline, ClassParts, Descriptors, Discovery, PartModel, PartNetwork, Whitening, moments
from deepperm.parts.encodings import Summary, stack_summaries, summarise
from deepperm.parts.svm import require_gram_fits
from deepperm.progress import Progress, progress
from deepperm.storage.cache import Cache
from deepperm.tasks.parts.descriptor_cache import CachedImages, DescriptorCache
from deepperm.tasks.processes import Processes

log = logging.getLogger(__name__)


class Fitting:
    """Describes the images when it is made. They are numbered through the training split, then any validation split."""

    def __init__(
        self, splits: list[Split], cache: DescriptorCache, discovery: Discovery, seed: int, processes: Processes
    ) -> None:
        require_gram_fits(sum(len(split.images) for split in splits))
        described = [CachedImages(cache, split.images) for split in splits]
        self.training = described[0]
        self.places = [(images, index) for images in described for index in range(len(images))]
        self.marks = torch.cat([split.targets for split in splits])
        self.training_marks = splits[0].targets
        self.numbers_in_class = self.training_marks.cumsum(0) - 1
        self.discovery = discovery
        self.seed = seed
        self.processes = processes
        self._describe(described)
        fingerprint = self.training.fingerprint()
        total = Cache("moments").get(fingerprint, self._sum_moments)["total"]
        self.whitening = Whitening.from_moments(total.to(self.training.device), discovery.ridge)
        self.parts_cache = Cache("parts", fingerprint, self.training_marks.tolist(), discovery, seed)
        self.parts_of = lru_cache(4)(self._parts_of)

    def descriptors(self, number: int) -> Descriptors:
        """On the CPU."""
        images, index = self.places[number]
        return images.on_cpu(index)

    def discover(self, model: PartModel | PartNetwork) -> list[Tensor]:
        """Give the model each class's parts. Returns the solver's objectives for each class."""
        class_models = model.discovered.split(self.discovery.parts)
        self._share_out(len(class_models), self.parts_of, "Discovering the parts of each class")
        model.mean.copy_(self.whitening.mean)
        objectives = []
        for label, models in enumerate(class_models):
            parts = self.parts_of(label)
            models.copy_(parts.models)
            objectives.append(parts.objectives.clone())
        return objectives

    @torch.no_grad()
    def fit_svm(self, model: PartModel, leave_out: bool) -> None:
        """With `leave_out`, a training image is encoded with parts that were fitted without it, as a test image is."""
        shared = model.models()

        def models(number: int, parts: slice = slice(None)) -> Tensor:
            return (self._without(number, shared) if leave_out and number < len(self.training) else shared)[parts]

        def summary(number: int) -> Summary:
            descriptors = self.descriptors(number).to(shared.device)
            return summarise(model.respond(descriptors, models(number)), descriptors.boxes)

        turns = self.processes.share(len(self.places))
        share = stack_summaries(map(summary, progress(turns, "Finding parts in images")), len(turns), len(shared))
        numbers, shares = zip(*self.processes.gather([(list(turns), share)]), strict=True)
        order = torch.tensor([number for process_numbers in numbers for number in process_numbers]).argsort()
        summaries = Summary(*(torch.cat(field)[order] for field in zip(*shares, strict=True)))
        model.fit_classifier(self.descriptors, summaries, self.marks, len(self.training), models)

    def fit_baseline(self, baseline: Baseline) -> None:
        def describe(descriptor: str) -> Tensor:
            def vector(number: int) -> Tensor:
                images, index = self.places[number]
                return images.full_image(index, descriptor)

            self._share_out(len(self.places), vector, "Describing full images")
            return torch.stack([vector(number) for number in range(len(self.places))])

        baseline.fit(describe, self.marks, len(self.training))
        log.info("The baseline is an SVM on the full image's %s descriptor.", baseline.descriptor)

    def _describe(self, described: list[CachedImages]) -> None:
        turns = [self.processes.share(len(images)) for images in described]
        with Progress("Describing images", sum(map(len, turns))) as work:
            for images, indices in zip(described, turns, strict=True):
                images.fill(indices, work)
        self.processes.wait()

    def _share_out(self, count: int, work: Callable[[int], object], description: str) -> None:
        """Fill the cache with this process's turns, and wait for the others."""
        for number in progress(self.processes.share(count), description):
            work(number)
        self.processes.wait()

    def _sum_moments(self) -> dict[str, Tensor]:
        indices = progress(range(len(self.training)), "Measuring the descriptors' covariance")
        return {"total": moments(self.training[index].descriptors for index in indices)}

    def _parts_of(self, label: int) -> ClassParts:
        return ClassParts(**self.parts_cache.get(str(label), lambda: self._discover_class(label)))

    def _discover_class(self, label: int) -> dict[str, Tensor]:
        marks = self.training_marks[:, label]
        positives = marks.nonzero()[:, 0]
        others = (~marks).nonzero()[:, 0]
        others = others[torch.randperm(len(others), generator=torch.Generator().manual_seed(self.seed))]
        negatives = (others if len(others) else positives)[: self.discovery.negatives]
        stacks = self.training.stack(positives.tolist()), self.training.stack(negatives.tolist())
        return self.discovery(*stacks, self.whitening, self.seed)._asdict()

    def _without(self, index: int, models: Tensor) -> Tensor:
        """All classes' `models`, less what one training image has added to those of its classes."""
        by_class = models.clone().unflatten(0, (-1, self.discovery.parts))
        for label in self.training_marks[index].nonzero()[:, 0].tolist():
            parts = self.parts_of(label)
            by_class[label] += (parts.held_out[self.numbers_in_class[index, label]] - parts.models).to(by_class)
        return by_class.flatten(0, 1)
