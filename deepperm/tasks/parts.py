"""Part-based classification (Sicre et al.)."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import cross_entropy

from deepperm.data.cache import Cache
from deepperm.data.files import ImageFiles
from deepperm.data.images import in_pixels
from deepperm.data.module import Batch, Split
from deepperm.figures import curves
from deepperm.figures.parts import boxed_images, part_crops
from deepperm.nn import Backbone
from deepperm.parts import ClassParts, Described, Describer, Discovery, PartModel, Whitening, moments
from deepperm.parts.encodings import Summary, stack_summaries, summarise
from deepperm.tasks.described import DescribedImages
from deepperm.tasks.labels import assess_classes, confusion
from deepperm.tasks.streaming import batches, class_table, progress
from deepperm.tasks.task import Assessment, Prediction, Schedule, Seen, Task, join, spread

SHOWN = 4  # parts for each image or class in pictures and tables


class PartClassifier(Task):
    """Discovers each class's parts before training, refines them in any training steps, then fits the SVM.

    Images, then classes, are shared out over the processes. Each result is cached, so a stopped run loses little.

    Args:
        classifier: makes a `PartModel` from the numbers of classes and parts, and the descriptors' depth.
        leave_out: encode a training image with parts that were fitted without it, as a test image is.
    """

    objective = "val/accuracy"

    def __init__(
        self,
        backbone: Backbone,
        describer: Describer,
        discovery: Discovery,
        classifier: Callable[[int, int, int], PartModel],
        classes: Sequence[str],
        leave_out: bool = True,
        seed: int = 0,
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(backbone, schedule)
        if not backbone.frozen:
            raise ValueError("parts need backbone.frozen=true, as the descriptors are computed once")
        regions = getattr(describer.regions, "count", None)
        if regions is not None and discovery.parts * discovery.capacity > regions:
            raise ValueError(
                f"model.discovery.parts={discovery.parts} of capacity {discovery.capacity} "
                f"don't fit in model.describer.regions.count={regions}"
            )
        self.describer, self.discovery, self.classes = describer, discovery, list(classes)
        self.leave_out, self.seed = leave_out, seed
        self.model = classifier(len(classes), discovery.parts, describer.width(backbone))
        self.objectives: dict[str, Tensor] = {}
        self._described = cache(lambda files: DescribedImages(files, self.backbone, self.describer))

    def forward(self, image: Tensor) -> Tensor:
        """The classes' scores for one uint8 image, read at the describer's size."""
        return self.model(self.describer(self.backbone, image)).scores

    def on_fit_start(self) -> None:
        self._validation, self.trainer.limit_val_batches = self.trainer.limit_val_batches, 0  # no classifier yet
        train = self.data.splits["train"]
        images = self._described(train.images)
        for index in progress(self.share(len(images)), "Describing images"):
            images[index]
        self.trainer.strategy.barrier()
        total = Cache("moments").get(
            images.fingerprint,
            lambda: {"total": moments(x.descriptors for x in map(images.__getitem__, range(len(images))))},
        )
        whitening = Whitening.from_moments(total["total"].to(self.device), self.discovery.ridge)
        found = Cache("parts", images.fingerprint, train.targets.tolist(), self.discovery, self.seed)

        def discover(label: int) -> dict[str, Tensor]:
            positives, others = (
                torch.nonzero(marks)[:, 0] for marks in (train.targets[:, label], ~train.targets[:, label])
            )
            others = others[torch.randperm(len(others), generator=torch.Generator().manual_seed(self.seed))]
            negatives = (others if len(others) else positives)[: self.discovery.negatives].tolist()
            return self.discovery(
                images.stack(positives.tolist()), images.stack(negatives), whitening, self.seed
            )._asdict()

        self._parts = lru_cache(4)(lambda label: ClassParts(**found.get(str(label), lambda: discover(label))))
        for label in progress(self.share(len(self.classes)), "Discovering parts"):
            self._parts(label)
        self.trainer.strategy.barrier()
        self.model.mean.copy_(whitening.mean)
        for label, models in enumerate(self.model.discovered.split(self.discovery.parts)):
            models.copy_(self._parts(label).models)
            self.objectives[self.classes[label]] = self._parts(label).objectives.clone()

    def loss(self, batch: Batch) -> Tensor:
        targets = batch["targets"].float()
        with torch.autocast(self.device.type, enabled=False):
            descriptors = self._described(self.data.splits["train"].images).stack(batch["index"].tolist())
            logits = self.model.linear(self.model.soft_scores(descriptors))
        return cross_entropy(logits, targets / targets.sum(1, keepdim=True).clamp(min=1))

    @torch.no_grad()
    def on_fit_end(self) -> None:
        self.trainer.limit_val_batches = self._validation
        self.to(self.trainer.strategy.root_device)
        splits = [self.data.splits[name] for name in ("train", "val") if name in self.data.splits]
        sets = [self._described(split.images) for split in splits]
        places = [(images, index) for images in sets for index in range(len(images))]
        labels, size, shared = splits[0].targets, self.discovery.parts, self.model.models()
        turns = labels.cumsum(0) - 1  # an image's number within each of its classes

        def image(number: int) -> Described:
            return places[number][0][places[number][1]]

        def models(number: int, parts: slice = slice(None)) -> Tensor:
            own = shared.clone() if self.leave_out and number < len(labels) else shared
            for label in labels[number].nonzero()[:, 0].tolist() if own is not shared else ():
                found = self._parts(label)
                own[label * size : (label + 1) * size] += (found.held_out[turns[number, label]] - found.models).to(own)
            return own[parts]

        def summary(number: int) -> Summary:
            described = image(number)
            return summarise(self.model.respond(described, models(number)), described.boxes)

        own = self.share(len(places))
        shares = self.gather(
            [(own, stack_summaries(map(summary, progress(own, "Encoding images")), len(own), len(shared)))]
        )
        order = torch.tensor([number for numbers, _ in shares for number in numbers]).argsort()
        summaries = Summary(*(torch.cat(field)[order] for field in zip(*(share for _, share in shares), strict=True)))
        self.model.fit_classifier(image, summaries, torch.cat([split.targets for split in splits]), len(labels), models)

    def observe(self, batch: Batch, split: Split) -> Seen:
        images = self._described(split.images)
        return join([self._judge(images[index]) for index in batch["index"].tolist()])

    def assess(self, seen: Seen, split: Split) -> Assessment:
        return assess_classes(seen, split, self.classes)

    def draw(self, seen: Seen, split: Split) -> dict[str, Figure]:
        files = split.images.resized(384, "long")
        figures = {"confusion": confusion(seen["scores"], split.targets, self.classes)}
        figures |= dict(self._boxed(files, seen))
        for start in range(0, len(self.classes), 8):
            rows = [self._top_crops(label, seen, split) for label in range(len(self.classes))[start : start + 8]]
            figures[f"top_parts_{start // 8 + 1}"] = part_crops(files, rows, self.classes[start : start + 8])
        return figures | (
            {"objective": curves(self.objectives, "solver step", "objective J")} if self.objectives else {}
        )

    def answer(self, source: str | Path, *, batch_size: int, **options: Any) -> Prediction:
        files = ImageFiles.at(source, self.describer.size, "long")
        scores, reasons = torch.empty(len(files), len(self.classes)), []
        for index, image in enumerate(x for batch in batches(files, batch_size) for x in batch):
            seen = self._judge(self.describer(self.backbone, image.to(self.device)))
            scores[index] = seen["scores"][0]
            reasons += seen["reasons"]
        table = class_table(files, scores, self.classes)
        table["parts"] = [
            json.dumps(
                [
                    {"part": self._name(part), "evidence": round(weight, 4), "box": in_pixels(box, files.path(index))}
                    for part, weight, box in own
                ]
            )
            for index, own in enumerate(reasons)
        ]
        return Prediction(table, self._boxed(files, {"scores": scores, "reasons": reasons}))

    def _judge(self, image: Described) -> Seen:
        verdict = self.model(image)
        weights, parts = verdict.evidence.topk(min(SHOWN, len(verdict.evidence)))
        boxes = image.boxes[verdict.summary.best]
        return {
            "scores": verdict.scores[None],
            "baseline": verdict.baseline[None],
            "reasons": [list(zip(parts.tolist(), weights.tolist(), boxes[parts].tolist(), strict=True))],
            "peaks": verdict.summary.scores[None, :, 0].clone(),
            "boxes": boxes[None].half(),
        }

    def _name(self, part: int) -> str:
        return f"{self.classes[part // self.discovery.parts]} {part % self.discovery.parts}"

    def _boxed(self, files: ImageFiles, seen: Seen) -> Iterator[tuple[str, Figure]]:
        shown = spread(len(files), 16)
        boxes = [[(box, self._name(part)) for part, _, box in seen["reasons"][index]] for index in shown]
        yield (
            "parts",
            boxed_images([files[k] for k in shown], [self.classes[seen["scores"][k].argmax()] for k in shown], boxes),
        )

    def _top_crops(self, label: int, seen: Seen, split: Split) -> list[tuple[int, list[float], str]]:
        """The three strongest finds of each of the parts that best set the class apart."""
        own, size = split.targets[:, label], self.discovery.parts
        peaks = seen["peaks"][:, label * size : (label + 1) * size]
        contrast = ((peaks[own].mean(0) - peaks.mean(0)) / peaks.std(0)).nan_to_num()
        return [
            (index, seen["boxes"][index, label * size + part].tolist(), f"part {part}")
            for part in contrast.argsort(descending=True)[:SHOWN].tolist()
            for index in peaks[:, part].argsort(descending=True)[:3].tolist()
        ]
