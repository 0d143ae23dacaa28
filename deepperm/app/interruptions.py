"""Saving last.ckpt, and stopping cleanly on Ctrl-C, at a time limit, a preemption or a cancel."""

import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import distributed

from deepperm.app import checkpoint
from deepperm.app.placement import slurm_job
from deepperm.app.processes import INTERRUPTED, STOP_SIGNALS, STOPPED

PATIENCE = 3  # seconds after which a second Ctrl-C ends the run without saving


class Stop(SystemExit):
    """The run has saved what there was to save, and ends on `signal`."""

    def __init__(self, number: int) -> None:
        super().__init__(INTERRUPTED if number == signal.SIGINT else STOPPED)
        self.signal = number


def ignore_stops(worker: int) -> None:
    """SLURM signals the loader workers too, and they must serve the last batch."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class Resumable(Callback):
    """Saves after each epoch, every so many `minutes` and on a signal, always at the end of a step.

    Each step seeds PyTorch from its own number, so there is no random state to save.
    """

    def __init__(self, path: Path, seed: int, minutes: float, rank: int) -> None:
        self.path, self.seed, self.seconds, self.rank = path, seed, 60 * minutes, rank
        self.header: dict[str, Any] = {}
        self.received, self.training, self.saved_at = 0, False, time.monotonic()
        self.received_at = 0.0
        self.group: Any = None

    def on_signal(self, number: int, frame: Any) -> None:
        if not self.received:
            self.received, self.received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self.received_at > PATIENCE:
            raise Stop(number)
        # Outside the training steps there is nothing new to save. Only rank 0 acts, as it speaks to SLURM.
        if not self.training and self.rank == 0:
            self.training = True  # a second signal must not cut the first one's work short
            raise Stop(number)

    def save(self, trainer: Trainer) -> None:
        if self.rank == 0:
            checkpoint.save(trainer._checkpoint_connector.dump_checkpoint() | self.header, self.path)
        self.saved_at = time.monotonic()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:
            self.group = distributed.new_group(backend="gloo")  # agreeing on the GPUs would wait for them

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        signal.signal(signal.SIGTERM, self.on_signal)  # Lightning's own handler would stop without saving

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.training = True
        # After a resume at an epoch's end, Lightning doesn't count the next epoch as begun. A checkpoint
        # from that epoch would then start it afresh, and the run would take too many steps.
        for epochs in trainer.fit_loop.epoch_progress.total, trainer.fit_loop.epoch_progress.current:
            epochs.ready = epochs.started = trainer.current_epoch + 1  # type: ignore[attr-defined]
        key = [self.seed, trainer.global_step, batch_idx % trainer.accumulate_grad_batches, self.rank]
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a millisecond over absent devices
        if pl_module.device.type != "cpu":
            torch.get_device_module(pl_module.device).manual_seed(seed)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        last = trainer.is_last_batch or trainer.should_stop or trainer.global_step == trainer.max_steps
        if (args[-1] + 1) % trainer.accumulate_grad_batches and not last:
            return
        votes = torch.tensor([self.received, time.monotonic() - self.saved_at > self.seconds], dtype=torch.int64)
        if self.group is not None:
            distributed.all_reduce(votes, distributed.ReduceOp.MAX, self.group)
        received, due = votes.tolist()
        if received or due or last:
            self.save(trainer)
        if received:
            raise Stop(received)
        if last:
            self.training = False
            if self.received:
                self.on_signal(self.received, None)


def leave(stop: Stop, rank: int, before: dict[int, Callable[..., Any] | Any], output: Path) -> NoReturn:
    """End a stopped run in the way that brings it back after a time limit or preemption, but not after a cancel."""
    job = slurm_job()
    if rank == 0:
        cause = signal.Signals(stop.signal).name
        print(f"Stopped by {cause}. To go on, repeat the command with {shlex.quote(f'output={output}')}", flush=True)
    if job is None or stop.signal == signal.SIGINT:
        raise stop
    if stop.signal != signal.SIGTERM and rank == 0:
        if callable(before[stop.signal]):
            before[stop.signal](stop.signal, None)  # submitit's handler counts the requeues
        subprocess.run(["scontrol", "requeue", job], check=True)
    # A job that ends by itself counts as finished. SLURM requeues only one that it has to kill.
    time.sleep(3600)
    sys.exit(STOPPED)
