"""A linear probe during pretraining."""

from typing import Any

import torch
from lightning import Callback, Trainer

from deepperm.data import ClassFolders
from deepperm.nn.probe import fit_probe
from deepperm.tasks.labels import is_right
from deepperm.tasks.streaming import apply


class OnlineProbe(Callback):
    """At each validation, logs `val/probe_accuracy`: a probe fitted on three quarters of the training images
    in the class folders at `root`, and scored on the rest. Test images stay unseen.
    """

    def __init__(self, root: str, size: int = 128) -> None:
        self.splits, self.size = ClassFolders(root, validation=0.25).splits, size

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        train, val = self.splits["train"], self.splits["val"]
        with torch.random.fork_rng(devices=[]):
            features = [
                apply(pl_module.backbone, own.images.resized(self.size), 32, pl_module.device) for own in (train, val)
            ]
            probe = fit_probe(features[0], train.targets.long().argmax(1))
        accuracy = is_right(probe(features[1]), val.targets).float().mean().item()
        pl_module.log("val/probe_accuracy", accuracy, logger=False, sync_dist=True)
