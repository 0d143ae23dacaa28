"""A linear probe during pretraining."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer

from deepperm.data import ClassFolders
from deepperm.data.splits import Carving
from deepperm.errors import UserError
from deepperm.nn.probe import fit_probe
from deepperm.tasks.labels import is_right
from deepperm.tasks.streaming import apply


class OnlineProbe(Callback):
    """At each validation, logs `val/probe_accuracy`: a probe fitted on three quarters of the training images
    in the class folders at `root`, and scored on the rest. The run's validation and test images stay unseen.
    """

    def __init__(self, root: str, size: int = 128) -> None:
        self.root, self.size = root, size

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        run = trainer.datamodule
        folders = ClassFolders(self.root, validation=0, skip_bad=run.skip_bad, pixel_range=run.pixel_range)
        pool, record = folders.splits["train"], folders.record.select(folders.record.splits == "train")
        held_out = [run.splits[name].images.names for name in ("val", "test") if name in run.splits]
        given = np.where(np.isin(record.names, np.concatenate(held_out)), "", "train")
        pictures, barred, _ = record.match(record.pretrained, run.similar)
        splits = Carving(0.25, strata=pool.targets.long().argmax(1).numpy())(given, pictures, barred)
        if "val" not in splits:
            raise UserError(f"callbacks=probe needs more training images in {self.root}")
        self.splits = [pool.select(np.flatnonzero(splits == name)) for name in ("train", "val")]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        train, val = self.splits
        with torch.random.fork_rng(devices=[]):
            features = [
                apply(pl_module.backbone, own.images.resized(self.size), 32, pl_module.device) for own in (train, val)
            ]
            probe = fit_probe(features[0], train.targets.long().argmax(1))
        accuracy = is_right(probe(features[1]), val.targets).float().mean().item()
        pl_module.log("val/probe_accuracy", accuracy, logger=False, sync_dist=True)
