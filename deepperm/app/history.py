"""The metrics of a run as it goes: metrics.csv, the logger and the progress bar."""

import csv
import json
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer

from deepperm.app.tables import write_csv
from deepperm.app.tracking import Tracker
from deepperm.errors import ScoresError


class History(Callback):
    """Keeps a row for each logged step. A resumed run drops the rows past its checkpoint, so none comes twice."""

    def __init__(self, path: Path, tracker: Tracker, rank: int) -> None:
        self.path, self.tracker, self.rank = path, tracker, rank
        self.rows: dict[int, dict[str, float]] = {}
        self.columns: list[str] = []

    def record(self, step: int, metrics: dict[str, float]) -> None:
        if self.rank:
            return
        rewrite = step in self.rows or not self.columns or not set(metrics) <= set(self.columns)
        self.rows[step] = self.rows.get(step, {"step": step}) | metrics
        if rewrite:
            table = pd.DataFrame(self.rows.values())
            write_csv(table, self.path)
            self.columns = list(table)
        else:
            pd.DataFrame([self.rows[step]], columns=self.columns).to_csv(self.path, mode="a", header=False, index=False)
        self.tracker.log(step, metrics)

    def on_train_batch_end(
        self, trainer: Any, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
        if stepped and (trainer.global_step % trainer.log_every_n_steps == 0 or trainer.is_last_batch):
            loss = torch.as_tensor(trainer.strategy.reduce(outputs["loss"] * trainer.accumulate_grad_batches))
            if not loss.isfinite():
                raise ScoresError(f"the loss is {loss} at step {trainer.global_step}")
            trainer.progress_bar_metrics["loss"] = loss.item()
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            self.record(
                trainer.global_step, {"epoch": trainer.current_epoch, "train/loss": loss.item(), "train/lr": rate}
            )

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        metrics = {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith("val/")}
        self.record(trainer.global_step, metrics)
        if pl_module.objective in metrics:
            trainer.progress_bar_metrics[pl_module.objective] = metrics[pl_module.objective]
            if trainer.state.fn == "fit" and self.rank == 0 and not trainer.progress_bar_callback:
                print(
                    f"Step {trainer.global_step}: {pl_module.objective} {metrics[pl_module.objective]:.4f}", flush=True
                )

    def state_dict(self) -> dict[str, Any]:
        return {"step": max(self.rows, default=0)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.rank == 0 and self.path.exists():
            lines = csv.DictReader(self.path.read_text().split("\n")[:-1])  # a kill may have cut the last one
            rows = [{key: json.loads(cell) for key, cell in line.items() if cell} for line in lines]
            self.rows = {row["step"]: row for row in rows if row["step"] <= state_dict["step"]}
