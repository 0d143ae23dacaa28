"""A fused kernel as a differentiable operation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Fused(torch.autograd.Function):
    """`run(scores, None, *settings)` gives the result, and `run(scores, grad, *settings)` the scores' gradient.

    No other tensor than the scores is kept in between.
    """

    @staticmethod
    def forward(ctx: Any, scores: Tensor, run: Callable[..., Tensor], settings: tuple[Any, ...]) -> Tensor:
        ctx.save_for_backward(scores)
        ctx.run, ctx.settings = run, settings
        return run(scores, None, *settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("sinkhorn has first derivatives only, so it can't take create_graph=True")
        return ctx.run(ctx.saved_tensors[0], grad, *ctx.settings), None, None
