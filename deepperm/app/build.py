"""From a job's settings to its data, task and trainer."""

import copy
import logging
import warnings
from pathlib import Path

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities import suggested_max_num_workers
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from deepperm.app import checkpoint, instances
from deepperm.app.instances import Config
from deepperm.app.interruptions import ignore_stops
from deepperm.app.placement import Placement, device_count
from deepperm.data import Data
from deepperm.tasks import Task

STARTS = ("imagenet", "random")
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
    config = copy.deepcopy(config)
    for key in "root", "labels":
        if config["data"].get(key) is not None:
            config["data"][key] = str(Path(str(config["data"][key])).expanduser().resolve())
    if config["pretrained"] is not None:
        model = config["model"]
        model["backbone"] = _starting_backbone(model["backbone"], config["pretrained"], config["trust"])
        if "control" in model:
            model["control"] = instances.offline(model["backbone"])
    return config


def _starting_backbone(backbone: Config, start: str, trust: bool) -> Config:
    """A backbone with a `default` takes its architecture from the checkpoint, if `start` is one."""
    if "default" in backbone:
        source = (
            backbone["default"] if start in STARTS else checkpoint.read(start, trust)["config"]["model"]["backbone"]
        )
        # AlexNet pretrains with stride 2 and transfers with its usual 4.
        backbone = {key: value for key, value in source.items() if key != "stride"} | backbone
        del backbone["default"]
    if start != "imagenet":
        return instances.offline(backbone)
    if "pretrained" not in backbone:
        raise ValueError(f"pretrained=imagenet: {backbone['_target_']} has no ImageNet weights")
    return backbone | {"pretrained": True}


def data(config: Config, placement: Placement) -> Data:
    settings = config["data"]
    if settings.get("workers") == "auto":
        settings = settings | {"workers": _spare_cores(placement) if _accelerator(config["trainer"]) != "cpu" else 0}
    module = instances.make(settings, "data", seed=config["seed"])
    module.share_out(placement.rank, placement.processes)
    module.worker_init = ignore_stops
    return module


def task(config: Config, module: Data) -> Task:
    torch.manual_seed(config["seed"])
    model = instances.task(config["model"], module.facts)
    model.accept(module)
    if config["pretrained"] not in (None, *STARTS):
        stored = checkpoint.read(config["pretrained"], trust=True)["state_dict"]  # only weights are taken from it
        weights = {key.removeprefix("backbone."): value for key, value in stored.items() if key.startswith("backbone.")}
        checkpoint.load_weights(model.backbone, weights, f"pretrained={config['pretrained']}")
    return model


def trainer(settings: Config, placement: Placement, callbacks: list[Callback], folder: Path) -> Trainer:
    for package in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(package).setLevel(logging.WARNING)
    for advice in ADVICE:
        warnings.filterwarnings("ignore", f"(?s).*{advice}")
    settings = instances.make(settings, "trainer")
    for key in "fast_dev_run", "overfit_batches", "limit_val_batches", "limit_test_batches":
        if key in settings and (settings[key] or key == "limit_test_batches"):
            raise ValueError(f"trainer.{key} can't be used, as the metrics need whole splits: try trainer=debug")
    settings["accelerator"] = _accelerator(settings)
    if settings["precision"] == "auto":
        settings["precision"] = _fastest_precision(settings["accelerator"])
    if placement.processes > 1:
        settings.setdefault("strategy", "ddp")
    environments = {"srun": lambda: SLURMEnvironment(auto_requeue=False), "torchrun": TorchElasticEnvironment}
    environment = environments.get(placement.launcher or "", LightningEnvironment)()
    fixed = {
        "logger": False,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
        "num_sanity_val_steps": 0,
    }
    arguments = {"_target_": "lightning.Trainer", "enable_model_summary": False} | settings | fixed
    try:
        return instances.make(arguments, "trainer", callbacks=callbacks, plugins=[environment], default_root_dir=folder)
    except MisconfigurationException as error:
        raise ValueError(f"trainer: {error}") from error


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
