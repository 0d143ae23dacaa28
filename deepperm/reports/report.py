"""What a report offers to a run's test, and to prediction."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from deepperm.data.batches import Batch
from deepperm.data.images.files import ImageFiles, Images
from deepperm.data.images.in_memory import ImageList
from deepperm.data.images.streaming import map_batches
from deepperm.errors import UserError

type Readable = ImageFiles | ImageList


class Tested(NamedTuple):
    """The images that were tested, in the order of the results."""

    images: Any
    load: Callable[[np.ndarray], Batch]
    """Gives the batch of some of them, as the task got it."""


@dataclass(frozen=True)
class Options:
    """Of prediction. A report reads those that concern it.

    Args:
        saliency: for ranking and parts, also give where the model looks.
        tiles: for puzzles, whether the images are one puzzle's tiles. Left out, they tell.
        grid: for a `PuzzleSolver`, the rows and columns.
        turned: for the same, whether pieces may be turned. Left out, as in the model's own test.
        gap: for the same, the pixels that are lost between two neighbours. Left out, the pieces tell.
        store_mask: for segmentation, is given each image's name and mask, and returns what the table holds for it.
    """

    batch_size: int = 32
    saliency: bool = False
    tiles: bool | None = None
    grid: Sequence[int] | None = None
    turned: bool | None = None
    gap: float | None = None
    store_mask: Callable[[str, Tensor], Any] = lambda name, mask: mask.numpy()


@dataclass(frozen=True)
class Prediction:
    """The answers for some images."""

    table: pd.DataFrame
    pictures: Iterable[tuple[str, Figure | Tensor]] = ()
    """With their names. They are made on demand, as there may be many."""
    notes: Sequence[str] = ()
    skipped: Sequence[str] = ()
    """What is wrong with each file that has no answer."""


class Report:
    """Turns a task's outputs into tables and figures. This one, for any task, has a column for each field.

    A task names its own subclass as its `report_class`. `results` are what its `evaluate_batch` returns.
    """

    def __init__(self, task: Any) -> None:
        self.task = task

    def test_table(self, results: Any, split: Tested) -> pd.DataFrame:
        """predictions.csv of a run: a row for each test image."""
        return image_table(split.images, _plain_columns(results))

    def test_figures(self, results: Any, split: Tested) -> dict[str, Figure]:
        """figures/ of a run, by name."""
        return {}

    def chance(self, results: Any) -> dict[str, float]:
        """What guessing scores in the task's metrics, as far as that is known."""
        return {}

    def predict(self, images: Readable, options: Options) -> Prediction:
        """The answers for new images."""
        return Prediction(image_table(images, _plain_columns(self.map(self.task.infer, images, options))))

    def map(self, function: Callable[[Tensor], Any], images: Readable, options: Options) -> Any:
        """`function` of all images, read at the task's size."""
        return map_batches(function, self.at_size(images), options.batch_size, self.task.device)

    def at_size(self, images: Readable) -> Readable:
        if self.task.size is None:
            raise UserError("this model doesn't know at which size to read images: set its `size`, such as (64, 64)")
        return images.resized(tuple(self.task.size))


def image_table(images: Images, columns: dict[str, Any]) -> pd.DataFrame:
    """A table with a row for each image, and its name first."""
    return pd.DataFrame({"file": [images.name(index) for index in range(len(images))]} | columns)


def spelled(values: Tensor, style: str = "") -> str:
    """Some numbers in one cell of a table."""
    return " ".join(format(value, style) for value in values.tolist())


def evenly_spaced(count: int, most: int) -> list[int]:
    """Up to `most` numbers below `count`, with both ends.

    >>> evenly_spaced(9, 3)
    [0, 4, 8]
    """
    return torch.linspace(0, count - 1, min(count, most)).round().long().tolist()


def in_pixels(box: Sequence[float], extent: tuple[int, int]) -> list[int]:
    """A box (x0, y0, x1, y1) in fractions of an image, in the pixels of one of that width and height."""
    return [round(corner * side) for corner, side in zip(box, extent * 2, strict=True)]


def _plain_columns(outputs: Any) -> dict[str, Any]:
    fields = outputs._asdict() if hasattr(outputs, "_asdict") else {"output": outputs}
    return {name: column.tolist() for name, column in fields.items() if isinstance(column, Tensor)}
