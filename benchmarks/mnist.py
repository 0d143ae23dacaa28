"""Four-digit MNIST beside the diffsort package: the same network, batches, optimizer and processor time.

python -m benchmarks.mnist ROOT [SECONDS]

Each method's settings are chosen on validation data, in runs a tenth as long. Three seeds then go to the test data.
"""

import itertools
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch
from diffsort import DiffSortNet
from torch import Tensor

from benchmarks.timing import heading, row
from deepperm.assignment import permutation_matrix
from deepperm.data import Augment, MNISTNumbers
from deepperm.metrics.ordering import exact_match
from deepperm.nn import ScoreHead, SinkhornLoss, SmallCNN
from deepperm.tasks import Schedule

LENGTH, LENGTHS = 5, (5, 9, 15)
Loss = Callable[[ScoreHead, Tensor, Tensor], Tensor]


def ours(temperature: float) -> Loss:
    loss = SinkhornLoss(temperature, floor=0.05)
    return lambda head, items, ranks: loss(head(items), ranks)


def peer(steepness: float) -> Loss:
    sorter = DiffSortNet("odd_even", LENGTH, steepness=steepness, distribution="cauchy")

    def loss(head: ScoreHead, items: Tensor, ranks: Tensor) -> Tensor:
        truth = permutation_matrix(ranks[:, 0].argsort(1).argsort(1))
        return torch.nn.functional.binary_cross_entropy(sorter(items[..., 0])[1].clamp(0, 1), truth)

    return loss


METHODS = {"deepperm": (ours, (0.3, 0.1)), "diffsort": (peer, (3.0, 10.0))}
RATES = 0.005, 0.015


def trial(root: str, seconds: float, split: str, method: str, setting: float, rate: float, seed: int) -> list[float]:
    """Train on one core, and return the exact match at each length."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    augment = Augment(zoom=0.1, shift=0.06, rotation=10, cells=4)
    data = MNISTNumbers(root, length=LENGTH, batch_size=50, sequences=200, validation=0.08, augment=augment, seed=seed)
    backbone = SmallCNN([16, 32, 48, 128], [2, 2, 1, 7], grid=(1, 4))
    head, loss = ScoreHead(backbone.width, LENGTH, codes=32, cells=4), METHODS[method][0](setting)
    network = torch.nn.ModuleList([backbone, head]).to(memory_format=torch.channels_last)
    optimizer, schedule, start = (
        torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True),
        Schedule(),
        time.process_time(),
    )
    for step in itertools.count():
        if (spent := (time.process_time() - start) / seconds) >= 1:
            break
        optimizer.param_groups[0]["lr"] = rate * schedule.factor(int(1000 * spent), 1000)
        batch = data.on_after_batch_transfer(data.training_batch(step), 0)
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            items = head.embed(backbone(batch["images"]))
        optimizer.zero_grad()
        loss(head, items[batch["sequences"]], batch["ranks"]).backward()
        optimizer.step()
    network.eval()
    own = data.splits[split]
    with torch.no_grad():
        scores = torch.cat([head.embed(backbone(images)) for images in own.images[:].split(200)])[:, 0]
    drawn = [own.sequences.draw(10_000, length, np.random.default_rng(0)) for length in LENGTHS]
    return [
        exact_match(scores[d].argsort(1).argsort(1), torch.from_numpy(own.targets[d, 0])).mean().item() for d in drawn
    ]


def main(root: str, seconds: str = "600") -> None:
    heading(
        f"Exact match after {seconds} s on one core, mean of 3 seeds",
        "method",
        "setting",
        "rate",
        *(f"n = {n}" for n in LENGTHS),
    )
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        finals = {}
        for method, (_, settings) in METHODS.items():
            grid = list(itertools.product(settings, RATES))
            tried = pool.map(partial(trial, root, float(seconds) / 10, "val", method, seed=0), *zip(*grid, strict=True))
            finals[method] = max(zip(tried, grid, strict=True))[1]
        runs = {
            m: pool.map(partial(trial, root, float(seconds), "test", m, *best), range(3)) for m, best in finals.items()
        }
        for method, results in runs.items():
            table = 100 * np.array(list(results))
            row(method, *finals[method], *(f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in table.T))


if __name__ == "__main__":
    main(*sys.argv[1:])
