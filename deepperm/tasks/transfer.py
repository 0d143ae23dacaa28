"""The poster's three transfer tasks: multi-label classification, detection and segmentation."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, interpolate

from deepperm.data.files import ImageFiles, Images
from deepperm.data.images import image_extent, in_pixels
from deepperm.data.module import Batch, Split
from deepperm.figures import Box, Panel, in_rows, sheet
from deepperm.metrics import MeanAveragePrecision, VOCDetectionAP
from deepperm.metrics.segmentation import VOID, mean_iou, pixel_counts
from deepperm.nn import Backbone
from deepperm.nn.detector import faster_rcnn
from deepperm.tasks.labels import label_sheet, named
from deepperm.tasks.streaming import apply, batches, class_table, file_table
from deepperm.tasks.task import Assessment, Prediction, Schedule, Seen, Task, measure, spread


class Classifier(Task):
    """Says which of the `classes` are in an image, through one linear layer."""

    objective = "val/map"

    def __init__(self, backbone: Backbone, classes: Sequence[str], size: int, schedule: Schedule | None = None) -> None:
        super().__init__(backbone, schedule)
        self.classes, self.size = list(classes), size
        self.head = nn.Sequential(nn.LayerNorm(backbone.width), nn.Linear(backbone.width, len(classes)))

    def forward(self, images: Tensor) -> Tensor:
        """Logits (images, classes)."""
        return self.head(self.backbone(images))

    def loss(self, batch: Batch) -> Tensor:
        targets = batch["targets"].float()
        return binary_cross_entropy_with_logits(self(batch["images"]), targets.relu(), (targets >= 0).float())

    def observe(self, batch: Batch, split: Split) -> Seen:
        return {"logits": self(batch["images"])}

    def assess(self, seen: Seen, split: Split) -> Assessment:
        chance = measure(MeanAveragePrecision, torch.zeros_like(seen["logits"]), split.targets)
        metrics = {"map": measure(MeanAveragePrecision, seen["logits"], split.targets)}
        return Assessment(metrics, {"map": chance}, self._table(split.images, seen["logits"]))

    def draw(self, seen: Seen, split: Split) -> dict[str, Figure]:
        panels = []
        for k in spread(len(split.images), 18):
            found, truth = named(seen["logits"][k], self.classes), named(split.targets[k], self.classes)
            panels.append(Panel(split.images[k], f"{found or 'nothing'}\n({truth})", found == truth))
        return {"predictions": sheet(in_rows(panels, 6), "Predicted labels, and the true ones in brackets", inches=1.9)}

    def answer(self, source: str | Path, *, batch_size: int, **options: Any) -> Prediction:
        files = ImageFiles.at(source, self.size)
        table = self._table(files, apply(self, files, batch_size, self.device))
        return Prediction(table, label_sheet(files, table["labels"].tolist()))

    def _table(self, images: Images, logits: Tensor) -> Any:
        table = class_table(images, logits.sigmoid(), self.classes).rename(columns={"class": "labels"})
        return table.assign(labels=[named(row, self.classes) for row in logits])


class Detector(Task):
    """torchvision's Faster R-CNN on the backbone's map.

    Args:
        rule: for average precision, "voc07" or "voc12".
        threshold: the least score of a box that is drawn or listed. All boxes count towards mAP.
        options: go to `faster_rcnn`.
    """

    objective = "val/map"

    def __init__(
        self,
        backbone: Backbone,
        classes: Sequence[str],
        size: int,
        rule: str,
        threshold: float = 0.5,
        schedule: Schedule | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, schedule)
        self.classes, self.size, self.rule, self.threshold = list(classes), size, rule, threshold
        self.detector = faster_rcnn(backbone, len(classes), size, **options)

    def forward(self, images: Sequence[Tensor]) -> list[dict[str, Tensor]]:
        """For each uint8 image, the `boxes` in fractions of it, their `labels` and their `scores`."""
        # One at a time, as a batch's padding would change the result.
        found = [self.detector([image / 255])[0] for image in images]
        return [
            own | {"boxes": own["boxes"] / _extent(x), "labels": own["labels"] - 1}
            for own, x in zip(found, images, strict=True)
        ]

    def loss(self, batch: Batch) -> Tensor:
        targets = [
            {"boxes": own["boxes"][~own["difficult"]] * _extent(image), "labels": own["labels"][~own["difficult"]] + 1}
            for own, image in zip(batch["targets"], batch["images"], strict=True)
        ]
        return torch.stack(list(self.detector([image / 255 for image in batch["images"]], targets).values())).sum()

    def observe(self, batch: Batch, split: Split) -> Seen:
        return {"found": self(batch["images"])}

    def assess(self, seen: Seen, split: Split) -> Assessment:
        metrics = {"map": measure(VOCDetectionAP, seen["found"], split.targets, rule=self.rule)}
        return Assessment(metrics, {}, self._table(split.images, [self._boxes(found) for found in seen["found"]]))

    def draw(self, seen: Seen, split: Split) -> dict[str, Figure]:
        return dict(self._sheet(split.images, [self._boxes(found) for found in seen["found"]]))

    def answer(self, source: str | Path, *, batch_size: int, **options: Any) -> Prediction:
        files = ImageFiles.at(source, self.size, "short")
        found = [
            self._boxes(own) for batch in batches(files, batch_size) for own in self([x.to(self.device) for x in batch])
        ]
        return Prediction(self._table(files, found), self._sheet(files, found))

    def _boxes(self, found: dict[str, Tensor]) -> list[tuple[list[float], int, float]]:
        keep = found["scores"] >= self.threshold
        return list(zip(*(found[key][keep].tolist() for key in ("boxes", "labels", "scores")), strict=True))

    def _table(self, files: Any, found: list[list[tuple[list[float], int, float]]]) -> Any:
        listed = [
            [
                {"class": self.classes[label], "score": round(score, 3), "box": in_pixels(box, files.path(k))}
                for box, label, score in own
            ]
            for k, own in enumerate(found)
        ]
        return file_table(files, {"boxes": [json.dumps(own) for own in listed]})

    def _sheet(self, images: Images, found: list[list[tuple[list[float], int, float]]]) -> Iterator[tuple[str, Figure]]:
        panels = [
            Panel(
                images[k],
                images.name(k)[-32:],
                boxes=[Box(box, f"{self.classes[label]} {score:.2f}", label) for box, label, score in found[k]],
            )
            for k in spread(len(images), 12)
        ]
        yield "detections", sheet(in_rows(panels, 4), f"Boxes with a score of at least {self.threshold}", inches=2.8)


class Segmenter(Task):
    """An FCN: two convolutions on the backbone's map, enlarged to the image. Class 0 is the background."""

    objective = "val/miou"

    def __init__(
        self, backbone: Backbone, classes: Sequence[str], size: int, hidden: int = 256, schedule: Schedule | None = None
    ) -> None:
        super().__init__(backbone, schedule)
        self.classes, self.size = ["background", *classes], size
        self.head = nn.Sequential(
            nn.Conv2d(backbone.channels, hidden, 3, padding=1, bias=False),
            nn.BatchNorm2d(hidden),
            nn.ReLU(),
            nn.Conv2d(hidden, len(self.classes), 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Logits (images, classes, rows, columns), at the resolution of the backbone's map."""
        return self.head(self.backbone.feature_map(images))

    def loss(self, batch: Batch) -> Tensor:
        masks = batch["targets"].long()
        logits = interpolate(self(batch["images"]).float(), masks.shape[1:], mode="bilinear")
        return cross_entropy(logits, masks, ignore_index=VOID, reduction="sum") / (masks != VOID).sum().clamp(min=1)

    def observe(self, batch: Batch, split: Split) -> Seen:
        pairs = [
            (_mask(logits, truth.shape), truth)
            for logits, truth in zip(self(batch["images"]), batch["targets"], strict=True)
        ]
        counts = torch.stack([pixel_counts(found, truth, len(self.classes)) for found, truth in pairs])
        return {"counts": counts, "labels": [self._labels(found) for found, _ in pairs]}

    def assess(self, seen: Seen, split: Split) -> Assessment:
        table = file_table(
            split.images, {"labels": seen["labels"], "miou": [mean_iou(own).item() for own in seen["counts"]]}
        )
        return Assessment({"miou": mean_iou(seen["counts"].sum(0)).item()}, {}, table)

    def draw(self, seen: Seen, split: Split) -> dict[str, Figure]:
        batch = self.data.load(split, torch.tensor(spread(len(split.images), 6)).numpy(), None)
        images, found = batch["images"], [_mask(x, (self.size,) * 2) for x in self(batch["images"].to(self.device))]
        rows = [
            [Panel(image, self._labels(mask), mask=mask) for image, mask in zip(images, masks, strict=True)]
            for masks in (found, batch["targets"])
        ]
        return {"masks": sheet(rows, "Segmentation", ["predicted", "true"], inches=1.9)}

    def answer(self, source: str | Path, *, batch_size: int, masks: Any = None, **options: Any) -> Prediction:
        """`masks` stores a file's full-size mask and names the result. Without it, the table holds the masks."""
        files, labels, stored, panels = ImageFiles.at(source, self.size), [], [], []
        shown = spread(len(files), 18)
        results = (
            logits for batch in batches(files, batch_size) for logits in self(torch.stack(batch).to(self.device))
        )
        for k, logits in enumerate(results):
            mask = _mask(logits, image_extent(files.path(k))[::-1]).cpu()
            labels.append(self._labels(mask))
            stored.append(masks(files.name(k), mask) if masks else mask.numpy())
            if k in shown:
                panels.append(Panel(files[k], labels[-1], mask=_mask(logits, (self.size,) * 2)))
        picture = sheet(in_rows(panels, 6), f"Segmentation ({len(shown)} of {len(files)} images)", inches=1.9)
        return Prediction(file_table(files, {"labels": labels, "mask": stored}), iter([("masks", picture)]))

    def _labels(self, mask: Tensor) -> str:
        return named(mask.flatten().bincount(minlength=VOID + 1)[1 : len(self.classes)], self.classes[1:])


def _mask(logits: Tensor, extent: Sequence[int]) -> Tensor:
    """Class numbers at any size. Past a megapixel the numbers are enlarged, not the logits."""
    shrink = min(1024 / max(extent), 1)
    inner = [max(round(side * shrink), 1) for side in extent]
    numbers = interpolate(logits[None], inner, mode="bilinear").argmax(1, keepdim=True).byte()
    return interpolate(numbers, tuple(extent), mode="nearest-exact")[0, 0]


def _extent(image: Tensor) -> Tensor:
    return torch.tensor([image.shape[2], image.shape[1]] * 2, device=image.device)
