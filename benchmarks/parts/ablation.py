"""What discovery, training and the assignment each add, on a quarter of a run's training images.

python -m benchmarks.parts.ablation RUN

Over the validation images of a part's own class:
- overlap is the share of a part's regions that another part of the class takes too, on average over such pairs;
- consistency is how often what a part finds is more like its mean find than like that of the class's other parts.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.timing import heading, row
from deepperm.app.config import build
from deepperm.app.config.objects import instantiate
from deepperm.app.launch.placement import Placement
from deepperm.app.run.folder import stored_config
from deepperm.data import Data
from deepperm.parts import PartNetwork
from deepperm.tasks import PartClassifier
from deepperm.tasks.parts.descriptor_cache import CachedImages, DescriptorCache

BEST_SHARE = 6 / 256  # of the regions


class RandomStart(PartNetwork):
    """Discovery's result is replaced by short random vectors."""

    def suit(self, is_spread_out: bool) -> None:
        super().suit(is_spread_out)
        self.discovered.zero_()
        torch.nn.init.normal_(self.adjustment, std=0.002)


class PlainPooling(RandomStart):
    """Each part takes the mean of its best responses, whatever the others take."""

    def assign(self, responses: Tensor) -> Tensor:
        count = max(round(BEST_SHARE * responses.shape[2]), 1)
        return torch.zeros_like(responses).scatter_(2, responses.topk(count).indices, 1 / count)


VARIANTS: dict[str, tuple[Any, bool]] = {
    "the default": (PartNetwork, True),
    "discovered, not trained": (PartNetwork, False),
    "random start": (RandomStart, True),
    "random start, plain pooling": (PlainPooling, True),
    "temperature 0.5": (partial(PartNetwork, temperature=0.5), True),
    "temperature 8": (partial(PartNetwork, temperature=8.0), True),
}
"""Each classifier, and whether it is trained."""


@torch.no_grad()
def overlap_and_consistency(task: PartClassifier, data: Data) -> tuple[float, float]:
    split = data.splits["val"]
    described = CachedImages(DescriptorCache(task.backbone, task.describer), split.images)
    model: Any = task.model
    parts = task.discovery.parts
    overlaps = []
    recognised = []
    for label, members in enumerate(split.targets.T):
        descriptors = described.stack(members.nonzero()[:, 0].tolist()).float()
        plan = model.assign(model.respond(descriptors))[:, label * parts : (label + 1) * parts]
        overlaps.append(plan[:, :, None].minimum(plan[:, None]).sum(3)[:, ~torch.eye(parts, dtype=torch.bool)].mean())
        finds = normalize(plan @ (descriptors - model.mean), dim=2)
        means_of_others = normalize(finds.sum(0) - finds, dim=2)
        recognised.append(((finds @ means_of_others.mT).argmax(2) == torch.arange(parts)).float().mean())
    return torch.stack(overlaps).mean().item(), torch.stack(recognised).mean().item()


def main(run: Path) -> None:
    config = stored_config(run)
    config["data"]["validation"] = 0.25
    data = build.data(config, Placement())
    count = len(data.splits["val"].images)
    heading(f"{run}: errors in {count} / mAP", "parts", "alone", "with the full image", "overlap", "consistency")
    for name, (classifier, is_trained) in VARIANTS.items():
        torch.manual_seed(0)
        task = instantiate(config["model"], "model", classifier=classifier, **data.facts)
        quiet: dict[str, Any] = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
        epochs = config["trainer"]["max_epochs"] if is_trained else 0
        trainer = Trainer(max_epochs=epochs, check_val_every_n_epoch=100, enable_checkpointing=False, **quiet)
        trainer.fit(task, datamodule=data)
        cells = []
        for weight in 0, config["model"]["classifier"]["baseline_weight"]:
            task.model.baseline_weight = weight
            (metrics,) = trainer.validate(task, datamodule=data, verbose=False)
            cells.append(f"{count * (1 - metrics['val/accuracy']):.0f} / {100 * metrics['val/map']:.1f}")
        row(name, *cells, *(f"{figure:.2f}" for figure in overlap_and_consistency(task, data)))
    errors = count * (1 - metrics["val/baseline_accuracy"])
    row(f"none: `{task.baseline.descriptor}`", "", f"{errors:.0f} / {100 * metrics['val/baseline_map']:.1f}", "", "")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
