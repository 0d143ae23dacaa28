"""What Hydra calls for each job: it finds the job its processes, and keeps a failure from ending a sweep."""

import atexit
import json
import math
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from deepperm.app import errors, processes, sweep
from deepperm.app.folder import discard_if_unused
from deepperm.app.imports import import_heavy
from deepperm.app.instances import Config
from deepperm.app.placement import Placement, device_count
from deepperm.app.settings import KNOWN, check_keys


def plain(config: DictConfig) -> Any:
    """The resolved settings, as dicts and lists."""
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def train(config: DictConfig) -> float:
    return _dispatch("fit", config)


def evaluate(config: DictConfig) -> float:
    return _dispatch("evaluate", config)


def predict(config: DictConfig) -> None:
    settings = _tool_settings(config, "predict")
    import_heavy("deepperm.app.predict").predict(**settings)


def export(config: DictConfig) -> None:
    settings = _tool_settings(config, "export")
    import_heavy("deepperm.app.export").export(**settings)


def _tool_settings(config: DictConfig, command: str) -> Config:
    check_keys(config, command)
    return {key: value for key, value in plain(config).items() if key in KNOWN[command]}


def _dispatch(command: str, config: DictConfig) -> float:
    """Run the job and return its validation metric, which is NaN for a failed job of a sweep."""
    hydra, placement = HydraConfig.get(), Placement.find()
    folder = Path(hydra.runtime.output_dir)
    if hydra.mode != RunMode.MULTIRUN:
        return _run(command, config, folder, None, placement)
    record = sweep.Record(Path(hydra.sweep.dir), hydra.job.num, list(hydra.overrides.task), folder, placement.rank)
    record.write("unfinished")
    try:
        objective = _run(command, config, folder, Path(hydra.sweep.dir).resolve().name, placement)
    except Exception as error:
        if not errors.is_mistake(error):
            traceback.print_exc()
        print(f"Error in job {hydra.job.num}: {errors.one_line(error)}", file=sys.stderr, flush=True)
        record.write("failed", error=errors.one_line(error))
        if placement.launcher == "srun":
            atexit.register(os._exit, 1)  # once submitit has stored the result, let SLURM see the failure too
        return math.nan
    record.write("done", metrics=json.loads((folder / "metrics.json").read_text()))
    return objective


def _run(command: str, composed: DictConfig, folder: Path, group: str | None, placement: Placement) -> float:
    try:
        check_keys(composed, command)
        config = plain(composed)
        for key in "output", "backbone", "optimizer":  # the folder may move, and the model has the other two
            config.pop(key, None)
        placement.check(config["trainer"])
        count = device_count(config["trainer"])
        # A process of its own keeps one job's crash, threads and GPU memory from the next.
        if placement.launcher is None and (count > 1 or group):
            return processes.spawn(count, command, config, folder, group)
        return processes.work(command, config, folder, group)
    finally:
        if placement.processes == 1:
            discard_if_unused(folder)
