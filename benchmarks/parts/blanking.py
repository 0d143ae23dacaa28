"""How much the predicted class's score falls when a tenth of a test image is painted grey.

python -m benchmarks.parts.blanking RUN

The tenth is that with the most heat, as many cells at random, or the first tenth's shape moved to a random place.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate

import deepperm
from benchmarks.timing import heading, row
from deepperm.app.config import build
from deepperm.app.launch.placement import Placement
from deepperm.app.run.folder import stored_config
from deepperm.data.images.files import stack
from deepperm.reports.report import evenly_spaced

IMAGES = 100
GREY = 128


def top_tenth(values: Tensor) -> Tensor:
    """Marks it in each of `values` (images, rows, columns)."""
    return values > values.flatten(1).quantile(0.9, 1)[:, None, None]


def main(run: Path) -> None:
    torch.manual_seed(0)
    model = deepperm.load(run / "model.ckpt")
    files = build.data(stored_config(run), Placement()).splits["test"].images
    images = stack(files.subset(evenly_spaced(len(files), IMAGES)).resized(model.describer.size))
    outputs = model.explain(images)
    scores, labels = outputs.scores.max(1, keepdim=True)
    hottest = top_tenth(outputs.heat)
    moved = [mask.roll(torch.randint(len(mask), (2,)).tolist(), (0, 1)) for mask in hottest]
    masks = {"most heat": hottest, "random cells": top_tenth(torch.rand(hottest.shape)), "moved": torch.stack(moved)}
    heading(f"{run}: the score is {scores.mean():.2f} on average", "blanked", "its fall", "standard error")
    for name, cells in masks.items():
        blanked = images.masked_fill(interpolate(cells[:, None].float(), images.shape[2:]).bool(), GREY)
        falls = scores - model.explain(blanked).scores.gather(1, labels)
        row(name, f"{falls.mean():.2f}", f"{falls.std() / len(falls) ** 0.5:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
