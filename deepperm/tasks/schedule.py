"""The optimizer and its learning rate over time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from deepperm.errors import UserError


@dataclass(frozen=True)
class Schedule:
    """An optimizer whose rate rises linearly for the `warmup` share of training, then falls along a cosine.

    Args:
        backbone_scale: the backbone's rate, as a share of the optimizer's.
    """

    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW
    backbone_scale: float = 1.0
    warmup: float = 0.1

    def __post_init__(self) -> None:
        if not 0 <= self.warmup < 1 or self.backbone_scale < 0:
            raise UserError(f"warmup must be in [0, 1) and backbone_scale at least 0, unlike in {self}")
        try:
            self.optimizer([torch.zeros(1)])
        except (RuntimeError, ValueError) as error:
            raise UserError(f"optimizer: {error}") from error

    def factor(self, step: int, steps: float) -> float:
        if math.isinf(steps) or steps <= 0:
            return 1.0
        rising = math.ceil(self.warmup * steps)
        return (
            (step + 1) / rising
            if step < rising
            else (1 + math.cos(math.pi * (step - rising) / max(steps - rising, 1))) / 2
        )
