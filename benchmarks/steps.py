"""The share of a training step that is spent in the backbone, in real runs on generated images."""

import sys
import time
from typing import Any

from lightning import Callback

WARM_UP, SECONDS = 5, 2


class Stopwatch(Callback):
    """Times whole steps, loading included, and the backbone's forward and backward passes within them."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.inside: list[float] = []
        self.since = 0.0

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        backbone = pl_module.backbone
        extract = backbone.forward if pl_module.objective != "val/miou" else backbone.feature_map

        def timed(*arguments: Any) -> Any:
            self.enter()
            result = extract(*arguments)
            self.leave()
            result.register_hook(self.enter)
            return result

        setattr(backbone, extract.__name__, timed)

    def enter(self, *_: Any) -> None:
        self.since = time.perf_counter()

    def leave(self) -> None:
        self.inside[-1] += time.perf_counter() - self.since

    def on_train_batch_start(self, *_: Any) -> None:
        self.starts.append(time.perf_counter())
        self.inside.append(0.0)
        steps, seconds = len(self.starts) - 1 - WARM_UP, self.starts[-1] - self.starts[: WARM_UP + 1][-1]
        if seconds > SECONDS and steps >= 3:
            print(seconds / steps, sum(self.inside[WARM_UP:]) / steps, flush=True)
            sys.exit()

    def on_after_backward(self, *_: Any) -> None:
        self.leave()
