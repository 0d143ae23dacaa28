"""The four commands. Nothing heavy is imported until a job starts, so `--help` and mistakes are quick."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from deepperm.app import errors, job, sweep
from deepperm.app.placement import Placement
from deepperm.app.usage import usage
from deepperm.errors import UserError

PACKAGED = Path(__file__).resolve().parents[1] / "conf"
CONF = PACKAGED if PACKAGED.is_dir() else PACKAGED.parents[1] / "conf"
SWEEPING = re.compile(
    r"-m|--multirun|hydra.mode=MULTIRUN|hydra/launcher=.*slurm|hydra/sweeper=search|sweep=(?!null$).*"
)
PATHS = ("checkpoint", "data.labels", "data.root", "hydra.run.dir", "hydra.sweep.dir", "input", "output", "pretrained")


def train() -> None:
    """`deepperm-train`: fit, then test."""
    with _plain_errors(), sweep.summarised():
        _launch("train", job.train)


def evaluate() -> None:
    """`deepperm-eval`: test a stored model."""
    with _plain_errors(), sweep.summarised():
        _launch("eval", job.evaluate)


def predict() -> None:
    """`deepperm-predict`: answers and pictures for new images."""
    with _plain_errors():
        _launch("predict", job.predict)


def export() -> None:
    """`deepperm-export`: the backbone, for use without deepperm."""
    with _plain_errors():
        _launch("export", job.export)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """End a mistake in the settings or files with one line, and anything else with its traceback."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("DEEPPERM_TRACEBACK") or not errors.is_mistake(error):
            raise
        sys.exit(f"Error: {errors.one_line(error)}")


def _launch(config: str, function: Callable[[Any], Any]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print errors itself
    sys.path.append(str(Path.cwd()))  # for the user's own backbones
    arguments = sys.argv[1:]
    wants_help = arguments in (["--help"], ["-h"])
    many = any(SWEEPING.fullmatch(argument) for argument in arguments)
    placement = Placement.find()
    if many and placement.processes > 1:
        raise UserError(f"start a sweep once, not on each rank of {placement.launcher}: see hydra/launcher=slurm")
    arguments = [_quote_path(argument, many) for argument in arguments if argument not in ("-m", "--multirun")]
    # argparse wants the overrides side by side.
    first = next((k for k, item in enumerate(arguments) if "=" in item and not item.startswith("-")), len(arguments))
    name = placement.run_name(arguments)
    # A sweep may span experiments, so it isn't filed under one.
    arguments[first:first] = [f"hydra.job.name='{name}'"] + [
        "hydra.mode=MULTIRUN",
        f"output='runs/sweeps/{name}'",
    ] * many
    sys.argv[1:] = arguments

    def guarded(settings: Any) -> Any:
        with _plain_errors():
            return function(settings)

    with warnings.catch_warnings():
        # Hydra 1.3 needs both of these, and 1.4 frowns on them.
        warnings.filterwarnings("ignore", r"(?s).*(version_base|register_new_resolver)")
        OmegaConf.register_new_resolver("slurm_gpus", lambda kind, n: None if kind == "cpu" else n, replace=True)
        if wants_help:
            print(usage(CONF, config))
            sys.exit()
        main = hydra.main(str(CONF), config, version_base="1.3")(guarded)
    main()


def _quote_path(argument: str, many: bool) -> str:
    """Quote a path that holds spaces, commas or accents, which Hydra's grammar would trip over."""
    key, _, value = argument.partition("=")
    if key not in PATHS or re.fullmatch(r"null|['\"].*|.*\$\{.*", value):
        return argument
    paths = value.split(",") if many and not Path(value).exists() and key != "output" else [value]
    # Hydra first composes a sweep over experiments without any of them, and then the data may have no such key.
    return f"{'++' * (many and key.startswith('data.'))}{key}=" + ",".join(
        QuotedString(str(Path(path).expanduser()), Quote.single).with_quotes() for path in paths
    )
