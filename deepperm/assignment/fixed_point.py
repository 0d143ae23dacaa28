"""Sinkhorn run to a tolerance. The gradient is that of the fixed point, so any shortcut there is allowed."""

import math
import warnings

import torch
from torch import Tensor

from deepperm.assignment import cpu, plain
from deepperm.assignment.implicit import Implicit
from deepperm.assignment.kernels import kernels_for
from deepperm.assignment.problem import Masses, balance, check_balanced, is_square

SHARP = 2000.0  # the span of logits above which annealing pays
COOLING = 4.0
MARGIN = 0.95  # of the tolerance, for rounding


class ConvergenceWarning(RuntimeWarning):
    """Sinkhorn ran out of iterations before its sums were within tolerance."""


def converge(
    scores: Tensor, sizes: Tensor | None, temperature: float, tolerance: float, limit: int, log: bool
) -> Tensor:
    """The plan or its logarithm, shaped like `scores` or like their balanced problem."""
    batch_shape, dtype = scores.shape[:-2], scores.dtype
    if tolerance < 1e-4:
        scores = scores.double()
    differentiate = scores.requires_grad and torch.is_grad_enabled()
    masses, kernels, success = None, kernels_for(scores), False
    implied = kernels is cpu and cpu.balances_itself(scores, sizes) and not differentiate
    if not (implied or is_square(scores, sizes)):
        scores, masses = balance(scores, sizes)  # the gradient needs the dummy row too
    if kernels:
        plan, success = kernels.converge(scores, masses, temperature, MARGIN * tolerance, limit, SHARP, log)
    if not success:
        if masses is None:
            scores, masses = balance(scores, None)
        if scores.is_cpu:
            check_balanced(scores, masses, batch_shape)
        plan = _anneal(plain.to_logits(scores.detach(), temperature), masses, tolerance, limit)
        _warn_if_short(plan.exp(), masses, tolerance, limit)
        plan = plan if log else plan.exp()
    if differentiate:
        plan = Implicit.apply(scores, plan, temperature, log)
    return plan if plan.dtype == dtype else plan.to(dtype)


def _anneal(logits: Tensor, masses: Masses, tolerance: float, limit: int) -> Tensor:
    """A plan at one temperature, raised to a power, is a good start for a lower one."""
    spans = -logits.nan_to_num(neginf=0.0).amin((1, 2), keepdim=True)
    stages = ((spans / SHARP).clamp(min=1).log() / math.log(COOLING)).ceil()
    for stage in range(int(stages.max()), 0, -1):
        due = (stages >= stage).flatten()
        warm = (logits / COOLING ** (stages * (stages == stage)))[due]
        warm = _log_plan(warm, Masses(masses.rows[due], masses.columns[due]), max(tolerance, 1e-3), limit)
        logits = logits.index_put((due,), warm * COOLING)
    return _log_plan(logits, masses, MARGIN * tolerance, limit)


def _log_plan(logits: Tensor, masses: Masses, tolerance: float, limit: int) -> Tensor:
    if kernels := kernels_for(logits):
        return kernels.converge(logits, masses, 1.0, tolerance, limit, math.inf, True)[0]
    return plain.converge(logits, masses, tolerance, limit)


def _warn_if_short(plan: Tensor, masses: Masses, tolerance: float, limit: int) -> None:
    errors = [(plan.sum(dim) - mass).abs() / mass.clamp(min=1) for dim, mass in zip((2, 1), masses, strict=True)]
    residual, item = torch.cat(errors, 1).amax(1).max(0)
    if not residual <= tolerance:
        message = (
            f"Sinkhorn's sums are off by {residual:.2g} in batch item {item} after {limit} iterations "
            f"(tolerance {tolerance:g}). Raise max_iterations, or check that the allowed pairs hold a matching."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
