"""Tables and figures of a part classifier."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from deepperm.columns import concatenate, take
from deepperm.data.images.streaming import read_batches
from deepperm.metrics.summaries import is_right
from deepperm.reports.classes import ClassReport, marked_names
from deepperm.reports.figures import Panel, curves, in_rows, sheet
from deepperm.reports.figures.parts import evidence_panel, part_crops
from deepperm.reports.report import Options, Prediction, Readable, Tested, evenly_spaced, in_pixels

if TYPE_CHECKING:
    from deepperm.tasks.parts.classifier import PartClassifier, PartOutputs, PartResults

LONG_SIDE = 384  # of the images in figures
EXAMPLES = 16
MISTAKES = 8
CLASSES_A_FIGURE = 8
PARTS_A_CLASS = 4
CROPS_A_PART = 3


class PartsReport(ClassReport):
    task: "PartClassifier"

    def test_table(self, results: "PartResults", split: Tested) -> pd.DataFrame:
        return self._with_reasons(super().test_table(results, split), split.images, results.outputs)

    def test_figures(self, results: "PartResults", split: Tested) -> dict[str, Figure]:
        assert results.marks is not None
        images = split.images.resized(LONG_SIDE, "long")
        figures = {"confusion": self.confusion(results), "parts": self._sheet(images, results.outputs, results.marks)}
        if not is_right(results.scores, results.marks).all():
            figures["mistakes"] = self._mistakes(images, results.outputs, results.marks)
        labels = range(len(self.task.classes))
        for number, start in enumerate(labels[::CLASSES_A_FIGURE], 1):
            shown = slice(start, start + CLASSES_A_FIGURE)
            rows = [self._top_crops(label, results) for label in labels[shown]]
            figures[f"top_parts_{number}"] = part_crops(images, rows, self.task.classes[shown])
        if self.task.objectives:
            steps = "solver step (at 0, parts may still share regions)"
            figures["objective"] = curves(self.task.objectives, steps, "objective J")
        return figures

    def predict(self, images: Readable, options: Options) -> Prediction:
        resized = images.resized(self.task.describer.size, self.task.describer.fit)
        outputs = concatenate(map(self.task.infer, read_batches(resized, options.batch_size)), len(images))
        table = self._with_reasons(self.class_table(images, outputs.scores), images, outputs)
        if options.saliency:
            table["heat"] = [json.dumps(heat.double().round(decimals=5).tolist()) for heat in outputs.heat]
        return Prediction(table, self._pictures(images.resized(LONG_SIDE, "long"), outputs, options.saliency))

    def _with_reasons(self, table: pd.DataFrame, images: Readable, outputs: "PartOutputs") -> pd.DataFrame:
        reasons = [self._reasons(outputs, index, images.extent(index)) for index in range(len(images))]
        return table.assign(parts=reasons, other_evidence=outputs.other_evidence.numpy())

    def _reasons(self, outputs: "PartOutputs", index: int, extent: tuple[int, int]) -> str:
        reasons = []
        columns = outputs.parts[index].tolist(), outputs.evidence[index].tolist(), outputs.boxes[index].tolist()
        for part, evidence, box in zip(*columns, strict=True):
            label, within_class = divmod(part, self.task.discovery.parts)
            name = f"{self.task.classes[label]} {within_class}"
            reasons.append({"part": name, "evidence": round(evidence, 4), "box": in_pixels(box, extent)})
        return json.dumps(reasons)

    def _pictures(self, images: Readable, outputs: "PartOutputs", of_each: bool) -> Iterator[tuple[str, Figure]]:
        yield "parts", self._sheet(images, outputs)
        for index in range(len(images) if of_each else 0):
            panel = self._panel(images[index], take(outputs, index))
            yield f"heat/{images.name(index)}", sheet([[panel]], images.name(index)[-40:], inches=3.5)

    def _sheet(self, images: Readable, outputs: "PartOutputs", marks: Tensor | None = None) -> Figure:
        panels = [
            self._panel(images[index], take(outputs, index), take(marks, index))
            for index in evenly_spaced(len(images), EXAMPLES)
        ]
        return sheet(in_rows(panels, 4), "The predicted class, its evidence and its parts", inches=2.6)

    def _mistakes(self, images: Readable, outputs: "PartOutputs", marks: Tensor) -> Figure:
        """Those whose true class trails furthest, each beside the evidence for that class."""
        true_scores, truth = outputs.scores.where(marks > 0, -torch.inf).max(1)
        gaps = (outputs.scores.amax(1) - true_scores).nan_to_num(posinf=0)
        worst = gaps.topk(max(min(MISTAKES, int((gaps > 0).sum())), 1)).indices.tolist()
        for_truth = self.task.explain(images.subset(worst), truth[worst].tolist(), cached=self.task.cache_test)
        panels = []
        for place, index in enumerate(worst):
            panels.append(self._panel(images[index], take(outputs, index), marks[index]))
            panels.append(self._panel(images[index], take(for_truth, place)))
        title = "The worst mistakes: the evidence for the predicted class, then for the true one"
        return sheet(in_rows(panels, 4), title, inches=2.6)

    def _panel(self, image: Tensor, outputs: "PartOutputs", marks: Tensor | None = None) -> Panel:
        """Of one image's outputs. Only the parts that speak for the class get a box."""
        label = int(outputs.parts[0]) // self.task.discovery.parts
        within_class = outputs.parts % self.task.discovery.parts
        supports = outputs.evidence > 0
        boxes = list(zip(outputs.boxes[supports].tolist(), within_class[supports].tolist(), strict=True))
        terms = f"parts {outputs.evidence.sum():.1f}, the rest {outputs.other_evidence:.1f}"
        caption = f"{self.task.classes[label][:30]}\n{terms}"
        if marks is None:
            return evidence_panel(image, outputs.heat, boxes, caption)
        caption += f"\ntrue: {marked_names(marks, self.task.classes)[:30]}"
        return evidence_panel(image, outputs.heat, boxes, caption, right=bool(marks[label] > 0))

    def _top_crops(self, label: int, results: "PartResults") -> list[tuple[int, list[float], int]]:
        """The strongest finds of each of the parts that best set the class apart."""
        assert results.marks is not None
        first = label * self.task.discovery.parts
        peaks = results.peaks[:, first : first + self.task.discovery.parts]
        contrast = ((peaks[results.marks[:, label] > 0].mean(0) - peaks.mean(0)) / peaks.std(0)).nan_to_num()
        return [
            (index, results.peak_boxes[index, first + part].tolist(), part)
            for part in contrast.argsort(descending=True)[:PARTS_A_CLASS].tolist()
            for index in peaks[:, part].argsort(descending=True)[:CROPS_A_PART].tolist()
        ]
