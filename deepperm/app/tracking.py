"""Sending a run to Weights & Biases, without letting W&B stop it."""

import io
import os
import secrets
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import pandas as pd


class Tracker:
    """Where a run goes beside its folder. This one sends it nowhere."""

    def start(self, folder: Path, config: dict[str, Any], group: str | None) -> None:
        """Called on rank 0, before the data or the model is built."""

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Called for each row of metrics.csv."""

    def results(self, folder: Path, predictions: pd.DataFrame) -> None:
        """Called when the folder has its figures and its model."""

    def finish(self, outcome: Literal["done", "failed", "stopped"]) -> None:
        """Called last, whatever happened."""


class WandB(Tracker):
    """One W&B run for each run folder. Its id is kept there, so a resumed run goes on under it.

    Args:
        offline: only write to the run folder, for `wandb sync` to send later.
        log_model: add model.ckpt as an artifact.
        group: left out, a sweep's jobs are grouped under the name of its folder.
        patience: seconds after which any one call to W&B is given up.
        options: go to `wandb.init`, such as `project`, `entity` and `tags`.
    """

    def __init__(
        self,
        offline: bool = False,
        log_model: bool = False,
        group: str | None = None,
        patience: float = 600,
        **options: Any,
    ) -> None:
        self.offline, self.log_model, self.group, self.patience, self.options = (
            offline,
            log_model,
            group,
            patience,
            options,
        )
        self.run: Any = None

    def start(self, folder: Path, config: dict[str, Any], group: str | None) -> None:
        import wandb

        id_file = folder / "wandb_id"
        if not id_file.exists():
            from_agent = "WANDB_SWEEP_ID" in os.environ and os.environ.get("WANDB_RUN_ID")
            id_file.write_text(from_agent or secrets.token_hex(6))
        options: dict[str, Any] = {
            "name": "/".join(filter(None, (config["name"], group, folder.name))),
            "id": id_file.read_text(),
            "group": self.group or group,
            "dir": folder,
            "config": config,
            "settings": wandb.Settings(console="off", init_timeout=60, quiet=True),
        }
        attempts: list[dict[str, Any]] = [{"resume": "allow"}] * (
            not self.offline and os.environ.get("WANDB_MODE") != "offline"
        )
        for attempt in [*attempts, {"mode": "offline"}]:
            stdin, sys.stdin = sys.stdin, io.StringIO()  # W&B asks for a key if it sees a terminal
            try:
                self.run = wandb.init(**{**options, **self.options, **attempt})
                self.run.define_metric("*", step_metric="step")
                return
            except Exception as error:
                _warn(f"W&B could not start{' offline' if 'mode' in attempt else ', so it logs offline'}: {error}")
            finally:
                sys.stdin = stdin

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._try(lambda run: run.log({"step": step} | metrics), 30)

    def results(self, folder: Path, predictions: pd.DataFrame) -> None:
        import wandb

        def send(run: Any) -> None:
            figures = {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(folder.glob("figures/*.png"))}
            run.log(figures | {"predictions": wandb.Table(dataframe=predictions.iloc[:10_000, :100])})
            if self.log_model:
                run.log_artifact(str(folder / "model.ckpt"), f"model-{run.id}", "model")

        self._try(send, self.patience)

    def finish(self, outcome: Literal["done", "failed", "stopped"]) -> None:
        if outcome == "stopped":
            self._try(lambda run: run.mark_preempting(), 3)
        self._try(lambda run: run.finish(int(outcome != "done")), 5 if outcome == "stopped" else self.patience)
        self.run = None

    def _try(self, call: Callable[[Any], Any], seconds: float) -> None:
        """W&B's calls raise or hang once its background process has died. Then it is left out."""
        problems: list[object] = [f"no answer in {seconds} s"]

        def attempt(run: Any) -> None:
            try:
                call(run)
                problems.clear()
            except Exception as error:
                problems.append(error)

        if self.run is not None:
            thread = threading.Thread(target=attempt, args=[self.run], daemon=True)
            thread.start()
            thread.join(seconds)
            if problems:
                self.run = None
                _warn(f"W&B failed, and the run goes on without it: {problems[-1]}")


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr, flush=True)
