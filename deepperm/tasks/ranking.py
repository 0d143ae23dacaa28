"""Ranking images by attribute."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import rankdata
from torch import Tensor

from deepperm.assignment import linear_assignment
from deepperm.data.files import ImageFiles, Images
from deepperm.data.module import Batch, Split
from deepperm.data.ranking import Comparisons, Levels, RankingData
from deepperm.figures import Panel, in_rows, sheet
from deepperm.metrics import PairAccuracy
from deepperm.nn import Backbone, Head, SigmoidLoss, SinkhornLoss
from deepperm.nn.saliency import saliency
from deepperm.nn.window import window_sort
from deepperm.tasks.orders import chance_metrics, score_metrics
from deepperm.tasks.streaming import apply, file_table
from deepperm.tasks.task import Assessment, Prediction, Schedule, Seen, Task, measure, spread

CHUNK = 1024  # sequences that pass through the head at once


class Ranker(Task):
    """Learns to sort sequences of `length` images by each of the `attributes`.

    Args:
        head: makes a `Head` from the backbone's width, the length and the number of attributes.
        size: the height and width at which images are read.
    """

    objective = "val/pair_accuracy"
    data: RankingData

    def __init__(
        self,
        backbone: Backbone,
        head: Callable[[int, int, int], Head],
        loss: SinkhornLoss | SigmoidLoss,
        attributes: Sequence[str],
        length: int,
        size: Sequence[int],
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(backbone, schedule)
        self.head, self.criterion = head(backbone.width, length, len(attributes)), loss
        self.attributes, self.size = list(attributes), tuple(size)

    def forward(self, images: Tensor) -> Tensor:
        """Each image's score for each attribute (images, attributes): larger means more."""
        return self.rank(self.embed(images))

    def embed(self, images: Tensor) -> Tensor:
        return self.head.embed(self.backbone(images))

    def rank(self, embeddings: Tensor) -> Tensor:
        """Score a collection of any size. A head that needs company gives ranks, scaled to [0, 1]."""
        if self.head.scores_images:
            return self.head.image_scores(embeddings)
        canonical = embeddings.sum(1).argsort().cpu()  # the files' order must not matter

        def place(attribute: int, windows: Tensor) -> Tensor:
            return linear_assignment(self._scores(embeddings, canonical[windows])[:, attribute])

        ranks = [window_sort(len(embeddings), self.head.length, partial(place, k)) for k in range(len(self.attributes))]
        return torch.stack(ranks, 1)[canonical.argsort()].double() / max(len(embeddings) - 1, 1)

    def accept(self, data: Any) -> None:
        if isinstance(data.splits["train"], Comparisons) and not self.head.scores_images:
            raise ValueError("comparisons need a head that scores single images: model/head=position, score or lexical")
        if data.length != self.head.length and not self.head.any_length:
            raise ValueError(f"this head takes sequences of {self.head.length}, not data.length={data.length}")

    def setup(self, stage: str) -> None:
        for split in self.needed(stage).values():
            if self.backbone.frozen and isinstance(split.images, ImageFiles):
                split.features = self.features(self.backbone, split.images)

    def loss(self, batch: Batch) -> Tensor:
        items = self._items(batch)
        if "comparisons" in batch:
            first, second, attribute, sign = batch["comparisons"].T
            beliefs = self.head.compare(items[first], items[second])
            return -beliefs[torch.arange(len(sign), device=sign.device), attribute, sign + 1].mean()
        sequences = items.index_select(0, batch["sequences"].flatten()).unflatten(0, batch["sequences"].shape)
        return self.criterion(self.head(sequences), batch["ranks"])

    def observe(self, batch: Batch, split: Split) -> Seen:
        return {"embeddings": self._items(batch)}

    def assess(self, seen: Seen, split: Split) -> Assessment:
        scores, targets = self.rank(seen["embeddings"]), torch.from_numpy(split.targets)
        sequences = self.data.fixed_sequences(split) if isinstance(split, Levels) else None
        matrices = None if sequences is None else self._scores(seen["embeddings"], sequences)
        each, chances = {}, [{"pair_accuracy": 0.5}]
        for k, name in enumerate(self.attributes):
            if isinstance(split, Levels):
                values, levels = scores[:, k], targets[:, k]
            else:
                own = targets[targets[:, 2] == k]
                values, levels = scores[own[:, :2], k], own[:, 3:] * torch.tensor([1.0, 0.0])
            if not _ordered(levels).any():
                continue
            each[name] = {"pair_accuracy": measure(PairAccuracy, values, levels)}
            if matrices is not None and (usable := _usable(levels[sequences])).any():
                chosen, truth = matrices[usable, k], levels[sequences][usable]
                each[name] |= score_metrics(chosen, self.criterion.soft(chosen), truth)
                chances.append(chance_metrics(truth))
        metrics = _means(list(each.values()))
        metrics |= {f"pair_accuracy/{name}": own["pair_accuracy"] for name, own in each.items()}
        return Assessment(metrics, _means(chances), self._table(split.images, scores))

    def draw(self, seen: Seen, split: Split) -> dict[str, Figure]:
        sequences = self.data.fixed_sequences(split) if isinstance(split, Levels) else None
        if sequences is None:
            return dict(self._sheets(split.images, self.rank(seen["embeddings"]), with_saliency=False))
        examples, labels = [], []
        for row in range(min(max(len(self.attributes), 6), 12)):
            k = row % len(self.attributes)
            usable = sequences[_usable(torch.from_numpy(split.targets[:, k])[sequences])]
            if len(usable):
                examples.append(self._example(seen, split, k, usable[row % len(usable)]))
                labels.append(self.attributes[k])
        if not examples:
            return {}
        ranked, salient = zip(*examples, strict=True)
        title = "Predicted order, least to most, with true levels (red: misplaced)"
        return {
            "ranked_sequences": sheet(ranked, title, labels),
            "saliency": sheet(salient, "Where the model looks", labels),
        }

    def answer(self, source: str | Path, *, batch_size: int, saliency: bool = False, **options: Any) -> Prediction:
        files = ImageFiles.at(source, self.size)
        scores = self.rank(apply(self.embed, files, batch_size, self.device))
        return Prediction(self._table(files, scores), self._sheets(files, scores, saliency))

    def _items(self, batch: Batch) -> Tensor:
        return self.head.embed(batch["features"]) if "features" in batch else self.embed(batch["images"])

    def _example(self, seen: Seen, split: Split, attribute: int, sequence: Tensor) -> tuple[list[Panel], list[Panel]]:
        """A sequence in its predicted order: with the true levels, and with its saliency."""
        images = torch.stack([split.images[index] for index in sequence.tolist()])
        order = linear_assignment(self._scores(seen["embeddings"], sequence[None])[0, attribute]).argsort()
        levels, heat = split.targets[sequence[order].numpy(), attribute], self._saliency(images, attribute)[order]
        ranked = zip(images[order], levels, sorted(levels), strict=True)
        return (
            [Panel(image, f"{level:g}", bool(level == due)) for image, level, due in ranked],
            [Panel(image, heat=own) for image, own in zip(images[order], heat, strict=True)],
        )

    def _scores(self, embeddings: Tensor, sequences: Tensor) -> Tensor:
        return torch.cat([self.head(embeddings[chunk].to(self.device)).cpu() for chunk in sequences.split(CHUNK)])

    def _table(self, images: Images, scores: Tensor) -> pd.DataFrame:
        columns: dict[str, object] = {}
        for name, column in zip(self.attributes, scores.T.numpy(), strict=True):
            columns |= {f"score/{name}": column, f"rank/{name}": rankdata(column, "min").astype(int)}
        return file_table(images, columns)

    def _saliency(self, images: Tensor, attribute: int) -> Tensor:
        """Maps for images that are shown to the head as sequences, the last one filled up from the first."""
        length = self.head.length
        windows = (torch.arange(len(images) + -len(images) % length) % len(images)).view(-1, length)
        return saliency(
            lambda x: self.criterion.soft(self.head(self.embed(x)[windows])[:, attribute]), images.to(self.device)
        )

    def _sheets(self, images: Images, scores: Tensor, with_saliency: bool) -> Iterator[tuple[str, Figure]]:
        for k, name in enumerate(self.attributes):
            shown = scores[:, k].argsort()[spread(len(images), 32)].tolist()
            pixels = torch.stack([images[index] for index in shown])
            panels = [
                Panel(x, f"{images.name(i)[-20:]}\n{scores[i, k]:.3g}") for x, i in zip(pixels, shown, strict=True)
            ]
            kinds = {"order": panels}
            if with_saliency:
                kinds["saliency"] = [p._replace(heat=h) for p, h in zip(panels, self._saliency(pixels, k), strict=True)]
            for kind, own in kinds.items():
                title = f"{name}, least to most ({len(shown)} of {len(images)} images)"
                yield f"{kind}_{name.replace('/', '_')}", sheet(in_rows(own, 8), title)


def _usable(levels: Tensor) -> Tensor:
    """Mark the sequences that are wholly labelled, and not all tied."""
    return levels.amax(1) > levels.amin(1)


def _ordered(levels: Tensor) -> Tensor:
    """Whether the labelled items differ, along the last dimension."""
    if not levels.numel():
        return torch.tensor(False)
    return levels.nan_to_num(-torch.inf).amax(-1) > levels.nan_to_num(torch.inf).amin(-1)


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: fmean(row[key] for row in rows if key in row) for key in dict.fromkeys(k for row in rows for k in row)}
