"""One rank's part in training or evaluating a model."""

import json
import math
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import RichProgressBar

from deepperm.app import build, checkpoint, instances, tables
from deepperm.app.folder import claim, write_config
from deepperm.app.history import History
from deepperm.app.instances import Config
from deepperm.app.interruptions import Resumable, Stop, leave
from deepperm.app.placement import Placement
from deepperm.app.processes import handling_stops
from deepperm.app.tracking import Tracker
from deepperm.data import Data
from deepperm.storage.atomic import atomically
from deepperm.tasks import Task


def fit(config: Config, folder: Path, group: str | None) -> float:
    """Train and test in `folder`, going on from whatever it holds. Returns the validation objective."""
    config, placement = build.complete(config), Placement.find()
    if not isinstance(config["seed"], int) or config["seed"] < 0:
        raise ValueError(f"seed must be a whole number from 0 up, not {config['seed']!r}")
    rank, last = placement.rank, folder / "last.ckpt"
    with claim(folder, config, rank):
        if (folder / "metrics.json").exists():
            _say(rank, f"{folder} holds this run, finished.")
            return _objective(json.loads((folder / "metrics.json").read_text()))
        tracker = instances.make(config["logger"], "logger") if rank == 0 else Tracker()
        resumable = Resumable(last, config["seed"], config["callbacks"]["save_minutes"], rank)
        with _watched(tracker, resumable, folder, rank):
            tracker.start(folder, config, group)
            data = build.data(config, placement)
            task, history = build.task(config, data), History(folder / "metrics.csv", tracker, rank)
            resumable.header = checkpoint.header(config, data.facts)
            extras = [
                instances.make(own, f"callbacks.{key}")
                for key, own in config["callbacks"].items()
                if isinstance(own, dict)
            ]
            trainer = _trainer(config, placement, [history, *extras, resumable], folder)
            _say(
                rank, *data.survey("train", "val", "test"), f"{'Resuming' if last.exists() else 'Running'} in {folder}"
            )
            if rank == 0:
                write_config(folder, config)
            trainer.fit(task, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
            if rank == 0:
                checkpoint.save(resumable.header | {"state_dict": task.state_dict()}, folder / "model.ckpt")
                if not last.exists():  # a model that is fitted without steps
                    resumable.save(trainer)
            if "val" in data.splits:
                trainer.validate(task, datamodule=data, verbose=False)
            metrics = _test(trainer, task, data, folder)
            if rank == 0:
                history.record(trainer.global_step, metrics)
                tracker.results(folder, task.assessments["test"].table)
                _conclude(metrics, task, folder)
            trainer.strategy.barrier()
    return _objective(metrics)


def evaluate(config: Config, folder: Path, group: str | None) -> float:
    """Test a stored model, on its own data or on what the settings put in its place."""
    stored, placement = checkpoint.read(config["checkpoint"], config["trust"]), Placement.find()
    changes = {key: value for key, value in config["data"].items() if value is not None}
    settings = stored["config"] | config | {"data": stored["config"]["data"] | changes, "seed": 0}
    with claim(folder, settings, placement.rank):
        data = build.data(settings, placement)
        for key in "attributes", "classes":
            if data.facts.get(key) != stored["facts"].get(key):
                raise ValueError(f"the model has the {key} {stored['facts'][key]}, but the data has {data.facts[key]}")
        task = checkpoint.restore(stored)
        task.accept(data)
        trainer = _trainer(settings, placement, [], folder)
        _say(placement.rank, *data.survey("test"))
        metrics = _test(trainer, task, data, folder)
        if placement.rank == 0:
            write_config(folder, settings)
            _conclude(metrics, task, folder)
        trainer.strategy.barrier()
    return math.nan


@contextmanager
def _watched(tracker: Tracker, resumable: Resumable, folder: Path, rank: int) -> Iterator[None]:
    """Listen for signals, and tell the tracker and the folder how the run ended."""
    with handling_stops(resumable.on_signal) as before:
        try:
            yield
        except Stop as stop:
            tracker.finish("stopped")
            leave(stop, rank, before)
        except BaseException as error:
            if resumable.received:  # the signal reached another rank or a helper process first
                tracker.finish("stopped")
                leave(Stop(resumable.received), rank, before)
            if isinstance(error, Exception) and (folder / "config.yaml").exists():
                (folder / f"error{f'-rank{rank}' * bool(rank)}.txt").write_text(traceback.format_exc())
            tracker.finish("failed")
            raise
        tracker.finish("done")


def _trainer(config: Config, placement: Placement, callbacks: list[Callback], folder: Path) -> Trainer:
    settings = dict(config["trainer"])
    if settings["enable_progress_bar"] == "auto":
        settings["enable_progress_bar"] = sys.stdout.isatty()
    return build.trainer(settings, placement, callbacks + [RichProgressBar()] * settings["enable_progress_bar"], folder)


def _test(trainer: Trainer, task: Task, data: Data, folder: Path) -> dict[str, float]:
    """Test, write the predictions and the figures, and return the final metrics with the objective first."""
    trainer.test(task, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        tables.write_csv(task.assessments["test"].table, folder / "predictions.csv")
        (folder / "figures").mkdir(exist_ok=True)
        with torch.no_grad():
            figures = task.eval().to(trainer.strategy.root_device).draw(task.seen["test"], data.splits["test"])
        for name, figure in figures.items():
            figure.savefig(folder / "figures" / f"{name}.png")
    metrics = {f"{name}/{key}": value for name, own in task.assessments.items() for key, value in own.metrics.items()}
    return dict(sorted(metrics.items(), key=lambda item: item[0] != task.objective))


def _conclude(metrics: dict[str, float], task: Task, folder: Path) -> None:
    """metrics.json comes last, and marks the run as finished."""
    with atomically(folder / "metrics.json") as scratch:
        scratch.write_text(json.dumps(metrics, indent=2))
    tables.show_metrics(metrics, task.assessments["test"].chance)
    print(f"Results in {folder}", flush=True)


def _objective(metrics: dict[str, float]) -> float:
    return next((value for key, value in metrics.items() if key.startswith("val/")), math.nan)


def _say(rank: int, *lines: str) -> None:
    if rank == 0:
        print(*lines, sep="\n", flush=True)
