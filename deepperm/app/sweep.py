"""Before and after a sweep: checking its jobs ahead of the queue, and one table of their results."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from hydra import compose
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from deepperm.app import errors
from deepperm.app.imports import import_heavy

RECORDS = ".jobs"


@dataclass
class Record:
    """How one job stands, in the sweep's folder."""

    sweep: Path
    number: int
    overrides: list[str]
    folder: Path
    rank: int

    def write(self, status: str, **details: Any) -> None:
        if self.rank == 0:
            pairs = (override.lstrip("+").partition("=") for override in self.overrides)
            settings = {key: value.strip("'") for key, _, value in pairs if key not in ("output", "sweep")}
            entry = {"job": self.number, "folder": self.folder.name, "status": status, "settings": settings}
            (self.sweep / RECORDS).mkdir(exist_ok=True)
            (self.sweep / RECORDS / f"{self.number}.json").write_text(json.dumps(entry | details))


class Start(Callback):
    """Notes where the sweep is, and refuses one with a bad job before anything is queued."""

    folder: ClassVar[Path | None] = None

    def __init__(self, check: bool = True) -> None:
        self.check = check

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if self.check and "Slurm" in config.hydra.launcher._target_:
            try:
                _check_jobs(config)
            except Exception as error:
                sys.exit(f"Error: {errors.one_line(error)}")  # Hydra turns a callback's exceptions into warnings
        Start.folder = Path(config.hydra.sweep.dir)
        shutil.rmtree(Start.folder / RECORDS, ignore_errors=True)


@contextmanager
def summarised() -> Iterator[None]:
    """If a sweep runs inside, end it with its table, and with an error if any job did not succeed."""
    Start.folder = None
    try:
        yield
    except Exception:
        _wait_for_queue()
        _summarise()
        raise
    if bad := [str(record["job"]) for record in _summarise() if record["status"] != "done"]:
        raise ChildProcessError(f"these jobs of the sweep failed: {', '.join(bad)}")


def _check_jobs(config: DictConfig) -> None:
    """Build a job with each value that any setting is swept over."""
    from deepperm.app import job

    build = import_heavy("deepperm.app.build")
    swept = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    choices: dict[str, list[str]] = {}
    for override in OverridesParser.create().parse_overrides([*swept, *config.hydra.overrides.task]):
        key = override.get_key_element()
        if override.is_discrete_sweep():
            choices[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
        elif not override.is_sweep_override():
            choices[key] = [override.input_line or key]
    first = {key: values[0] for key, values in choices.items()}
    for change in [{}, *({key: value} for key, values in choices.items() if key != "seed" for value in values[1:])]:
        build.check(job.plain(compose("train", [*(first | change).values(), "name=check", "output=check"])))


def _wait_for_queue() -> None:
    """The launcher gives up at the first job that SLURM lost or cancelled, while the others still run."""
    for path in Start.folder.glob(".submitit/*/*_submitted.pkl") if Start.folder else ():
        import_module("submitit").SlurmJob(path.parent, path.name.removesuffix("_submitted.pkl")).wait()


def _summarise() -> list[dict[str, Any]]:
    paths = sorted(Start.folder.glob(f"{RECORDS}/*.json"), key=lambda path: int(path.stem)) if Start.folder else []
    records = [json.loads(path.read_text()) for path in paths]
    if records:
        import_heavy("deepperm.app.tables").summarise_sweep(records, Start.folder)
    return records
