"""From a job's settings to its data, task and trainer."""

import logging
import warnings
from pathlib import Path

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities import suggested_max_num_workers
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from deepperm.app import checkpoint, instances, start
from deepperm.app.batch_norm import TimmSyncBatchNorm
from deepperm.app.instances import Config
from deepperm.app.interruptions import ignore_stops
from deepperm.app.placement import Placement, device_count
from deepperm.data import Data
from deepperm.data.splits import Splitter
from deepperm.errors import UserError
from deepperm.tasks import Task

FIXED = {"logger": False, "enable_checkpointing": False, "use_distributed_sampler": False, "num_sanity_val_steps": 0}
INSTEAD = {
    "logger": "logger",
    "callbacks": "callbacks",
    "enable_checkpointing": "callbacks.save_minutes",
    "default_root_dir": "output",
}
# Lightning's advice that doesn't apply: our loaders, frozen backbones and ranks are this way on purpose.
ADVICE = (
    "many workers",
    "in eval mode",
    "`srun` command is available",
    "LeafSpec",
    "dataloader is not resumable",
    "GPU available but not used",
    "Total length of `list`",
)


def complete(config: Config) -> Config:
    """Make the paths absolute, and put the backbone that `pretrained` stands for in its place."""
    return config | {"data": with_absolute_paths(config["data"]), "model": start.resolve(config)}


def with_absolute_paths(data: Config) -> Config:
    given = [key for key in ("root", "labels") if data.get(key) is not None]
    return data | {key: str(Path(str(data[key])).expanduser().resolve()) for key in given}


def data(config: Config, placement: Placement, splitter: Splitter | None = None) -> Data:
    settings = config["data"]
    if settings.get("workers") == "auto":
        settings = settings | {"workers": _spare_cores(placement) if _accelerator(config["trainer"]) != "cpu" else 0}
    module = instances.make(settings, "data", seed=config["seed"], splitter=splitter)
    module.share_out(placement.rank, placement.processes)
    module.worker_init = ignore_stops
    return module


def task(config: Config, module: Data) -> Task:
    torch.manual_seed(config["seed"])
    model = instances.task(config["model"], module.facts)
    model.accept(module)
    if "schedule" not in config["model"] and config["trainer"]["max_epochs"] != 0:
        raise UserError(f"{type(model).__name__} is fitted without gradient steps: leave trainer.max_epochs at 0")
    model.pixel_range = module.pixel_range
    start.load(model.backbone, config)
    return model


def trainer(settings: Config, placement: Placement, callbacks: list[Callback], folder: Path) -> Trainer:
    for package in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(package).setLevel(logging.WARNING)
    for advice in ADVICE:
        warnings.filterwarnings("ignore", f"(?s).*{advice}")
    for key in *FIXED, *INSTEAD, "plugins":
        if key in settings and (key not in FIXED or settings[key] != FIXED[key]):
            hint = f": did you mean {INSTEAD[key]}?" if key in INSTEAD else ""
            raise UserError(f"trainer.{key} is set by deepperm{hint}")
    settings = instances.make(settings, "trainer")
    for key in "fast_dev_run", "overfit_batches", "limit_val_batches", "limit_test_batches":
        if key in settings and (settings[key] or key == "limit_test_batches"):
            raise UserError(f"trainer.{key} can't be used, as the metrics need whole splits: try trainer=debug")
    settings["accelerator"] = _accelerator(settings)
    if settings["precision"] == "auto":
        settings["precision"] = _fastest_precision(settings["accelerator"])
    if placement.processes > 1:
        settings.setdefault("strategy", "ddp")
    environments = {"srun": lambda: SLURMEnvironment(auto_requeue=False), "torchrun": TorchElasticEnvironment}
    environment = environments.get(placement.launcher or "", LightningEnvironment)()
    plugins = [environment, checkpoint.Migrating()]
    if settings.pop("sync_batchnorm", False):
        plugins.append(TimmSyncBatchNorm())
    arguments = {"_target_": "lightning.Trainer", "enable_model_summary": False} | settings | FIXED
    try:
        return instances.make(arguments, "trainer", callbacks=callbacks, plugins=plugins, default_root_dir=folder)
    except MisconfigurationException as error:
        raise UserError(f"trainer: {error}") from error


def check(config: Config) -> None:
    """Build all that a job needs but its weights, to find bad settings on a machine that may have no GPU."""
    config = complete(config)
    config["model"] = instances.offline(config["model"])
    task(config, data(config, Placement(processes=device_count(config["trainer"]) * config["trainer"]["num_nodes"])))
    trainer(config["trainer"] | {"accelerator": "cpu", "devices": 1, "num_nodes": 1}, Placement(), [], Path.cwd())


def _accelerator(settings: Config) -> str:
    if settings["accelerator"] == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return settings["accelerator"]


def _spare_cores(placement: Placement) -> int:
    """For this process's loader, 8 at most. srun gives each task cores of its own."""
    return min(
        suggested_max_num_workers(1 if placement.launcher == "srun" else placement.processes // placement.nodes), 8
    )


def _fastest_precision(accelerator: str) -> str:
    if accelerator in ("cuda", "gpu") and torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if accelerator == "cpu" and torch.cpu._is_avx512_bf16_supported() else "32-true"
