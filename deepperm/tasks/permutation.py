"""Permutation prediction: putting the tiles of an image back in place."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.v2.functional import center_crop, resize

from deepperm.assignment import linear_assignment
from deepperm.data.files import ImageFiles
from deepperm.data.images import read_image
from deepperm.data.module import Batch, Split
from deepperm.data.puzzle import Puzzle
from deepperm.figures import Panel, sheet
from deepperm.nn import Backbone, Head, SigmoidLoss, SinkhornLoss
from deepperm.tasks.orders import chance_metrics, score_metrics
from deepperm.tasks.streaming import apply, file_table
from deepperm.tasks.task import Assessment, Prediction, Schedule, Seen, Task, spread


class Jigsaw(Task):
    """Learns where each tile of a `Puzzle` belongs.

    Args:
        head: makes a `Head` from the backbone's width and the number of tiles.
        puzzle: the fields of a `Puzzle`.
    """

    objective = "val/kendall_tau"

    def __init__(
        self,
        backbone: Backbone,
        head: Callable[[int, int], Head],
        loss: SinkhornLoss | SigmoidLoss,
        puzzle: dict[str, Any],
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(backbone, schedule)
        self.puzzle = Puzzle(**puzzle)
        self.head, self.criterion = head(backbone.width, self.puzzle.length), loss

    def forward(self, tiles: Tensor) -> Tensor:
        """Scores (puzzles, tiles, positions) for float tiles (puzzles, tiles, 3, height, width)."""
        items = self.head.embed(self.backbone(self.puzzle.prepare(tiles).flatten(0, 1)))
        return self.head(items.unflatten(0, tiles.shape[:2]))[:, 0]

    def loss(self, batch: Batch) -> Tensor:
        tiles, positions = self.puzzle.cut(batch["images"], batch["draws"], training=True)
        return self.criterion(self(tiles), positions)

    def observe(self, batch: Batch, split: Split) -> Seen:
        tiles, positions = self.puzzle.cut(batch["images"], batch["draws"], training=False)
        return {"scores": self(tiles), "positions": positions}

    def assess(self, seen: Seen, split: Split) -> Assessment:
        scores, truth = seen["scores"], seen["positions"]
        table = file_table(split.images, self._columns(scores) | {"true_order": _spelled(truth)})
        return Assessment(score_metrics(scores, self.criterion.soft(scores), truth), chance_metrics(truth), table)

    def draw(self, seen: Seen, split: Split) -> dict[str, Figure]:
        shown = torch.tensor(spread(len(split.images), 8))
        batch = self.data.load(split, shown.numpy(), None)
        tiles, truths = self.puzzle.cut(batch["images"], batch["draws"], training=False)
        columns = []
        for own, truth, scores in zip(tiles, truths, seen["scores"][shown], strict=True):
            found, right = linear_assignment(scores), int((linear_assignment(scores) == truth).sum())
            columns.append(
                [
                    Panel(self._assemble(own, gap=2)),
                    Panel(
                        self._assemble(own[found.argsort()], gap=2), f"{right} of {len(own)} right", right == len(own)
                    ),
                    Panel(self._assemble(own[truth.argsort()], gap=2)),
                    Panel(self.criterion.soft(scores)[truth.argsort()]),
                ]
            )
        labels = "shuffled", "solved", "true", "soft matrix\n(right: diagonal)"
        return {"puzzles": sheet(list(zip(*columns, strict=True)), "Test puzzles", labels)}

    def answer(self, source: str | Path, *, batch_size: int, tiles: bool | None = None, **options: Any) -> Prediction:
        """Each image is a shuffled puzzle, unless `tiles` says that the folder's images are one puzzle's tiles.

        Left out, `tiles` is true for a folder with as many images as a puzzle has tiles.
        """
        puzzle, files = self.puzzle, ImageFiles.at(source, tuple(self.puzzle.extent))
        if not (len(files) == puzzle.length if tiles is None else tiles):
            scores = apply(lambda images: self._solve(self._cells(images)), files, batch_size, self.device)
            return Prediction(file_table(files, self._columns(scores)), self._solved(files, scores))
        if len(files) != puzzle.length:
            raise ValueError(f"{source} holds {len(files)} tiles, but this model solves puzzles of {puzzle.length}")
        cells = torch.stack([read_image(files.path(index), puzzle.cell) for index in range(len(files))])
        scores = self._solve(cells[None].to(self.device)).cpu()
        found = linear_assignment(scores)[0]
        confidence = self.criterion.soft(scores)[0].gather(1, found[:, None])[:, 0]
        table = file_table(files, {"position": found.numpy(), "confidence": confidence.numpy()})
        extent = read_image(files.path(0)).shape[1:]
        large = torch.stack([read_image(files.path(index), tuple(extent)) for index in found.argsort().tolist()])
        return Prediction(table, iter([("solved", self._assemble(large))]))

    def _solve(self, cells: Tensor) -> Tensor:
        return self(center_crop(cells, [self.puzzle.tile] * 2) / 255)

    def _columns(self, scores: Tensor) -> dict[str, object]:
        found = linear_assignment(scores)
        confidence = self.criterion.soft(scores).gather(2, found[..., None]).mean((1, 2))
        return {"order": _spelled(found), "confidence": confidence.numpy()}

    def _solved(self, files: ImageFiles, scores: Tensor) -> Iterator[tuple[str, Tensor]]:
        grid = self.puzzle.rows, self.puzzle.columns
        for index, found in enumerate(linear_assignment(scores)):
            image = read_image(files.path(index))
            image = resize(
                image, [max(side // count, 1) * count for side, count in zip(image.shape[1:], grid, strict=True)]
            )
            yield f"solved/{files.name(index)}", self._assemble(self._cells(image[None])[0, found.argsort()])

    def _cells(self, images: Tensor) -> Tensor:
        grid = images.unflatten(3, (self.puzzle.columns, -1)).unflatten(2, (self.puzzle.rows, -1))
        return grid.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)

    def _assemble(self, tiles: Tensor, gap: int = 0) -> Tensor:
        grid = torch.nn.functional.pad(tiles, (0, gap, 0, gap), value=1).unflatten(0, (self.puzzle.rows, -1))
        return grid.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)


def _spelled(positions: Tensor) -> pd.Series:
    return pd.Series([" ".join(map(str, row)) for row in positions.tolist()])
