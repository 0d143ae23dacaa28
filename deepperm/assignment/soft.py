"""Sinkhorn normalisation: scores in, a soft assignment out."""

import math
import os
import warnings
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from deepperm.assignment import cpu, plain
from deepperm.assignment.problem import Masses, as_float, balance, check_balanced, real_lines

SHARP = 2000.0  # the spread of logits above which annealing pays
COOLING = 4.0
ON_CHIP = 128  # the longest side that the Triton kernel takes


class ConvergenceWarning(RuntimeWarning):
    """Sinkhorn ran out of iterations before its sums were within tolerance."""


def sinkhorn(
    scores: Tensor,
    temperature: float = 1.0,
    iterations: int | None = None,
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 10_000,
    mask: Tensor | None = None,
    sizes: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """Find the soft assignment Q that maximises ⟨Q, scores⟩ + temperature · entropy(Q).

    Rows and columns sum to 1. If n ≠ m, the lines of the longer side sum to at most 1.

    Args:
        scores: (..., n, m). Higher is better, and `-inf` forbids a pair.
        temperature: lower values bring Q closer to a permutation.
        iterations: normalise rows, then columns, exactly this often, and differentiate those steps.
            Left out, run to `tolerance` and differentiate the fixed point.
        tolerance: how far any sum may be from its target.
        max_iterations: when to give up on `tolerance`, with a `ConvergenceWarning`.
        mask: booleans that broadcast to `scores`. False forbids a pair.
        sizes: the real size of each padded item, (...) if square or else (..., 2).
        check: whether to look for NaN and wholly forbidden lines where that waits for an accelerator.

    Returns:
        (..., n, m) in float32, or in float64 for float64 and integer scores. Padding is 0.

    >>> sinkhorn(torch.eye(2))
    tensor([[0.7311, 0.2689],
            [0.2689, 0.7311]])
    """
    return _normalise(scores, temperature, iterations, tolerance, max_iterations, mask, sizes, check, log=False)


def log_sinkhorn(
    scores: Tensor,
    temperature: float = 1.0,
    iterations: int | None = None,
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 10_000,
    mask: Tensor | None = None,
    sizes: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """The logarithm of `sinkhorn`, exact where Q itself underflows. Use it for losses.

    >>> log_sinkhorn(torch.tensor([[0.0, 200], [200, 0]])).diagonal()
    tensor([-200., -200.])
    """
    return _normalise(scores, temperature, iterations, tolerance, max_iterations, mask, sizes, check, log=True)


def sinkhorn_residual(plan: Tensor, sizes: Tensor | None = None) -> Tensor:
    """The worst violation of a row's or a column's constraint, for each item of `plan` (..., n, m).

    >>> sinkhorn_residual(sinkhorn(torch.tensor([[1.0, 1], [0, 1]]), 0.01, iterations=20))
    tensor(0.0244)
    """
    rows, columns = real_lines(plan, sizes)
    spare = columns.sum(-1, keepdim=True) - rows.sum(-1, keepdim=True)
    excess = torch.cat([plan.sum(-1), plan.sum(-2)], -1).detach() - 1
    exact = torch.cat([rows & (spare >= 0), columns & (spare <= 0)], -1)
    return excess.abs().where(exact, excess.clamp(min=0)).amax(-1)


def check_settings(temperature: float, iterations: int | None, tolerance: float, limit: int = 1) -> None:
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be positive and finite, not {temperature}")
    if iterations is not None and iterations < 0:
        raise ValueError(f"iterations can't be negative, as {iterations} is")
    if not tolerance > 0 or limit < 1:
        raise ValueError(f"tolerance and max_iterations must be positive, not {tolerance} and {limit}")


def _normalise(
    scores: Tensor,
    temperature: float,
    iterations: int | None,
    tolerance: float,
    limit: int,
    mask: Tensor | None,
    sizes: Tensor | None,
    check: bool,
    log: bool,
) -> Tensor:
    check_settings(temperature, iterations, tolerance, limit)
    scores = as_float(scores)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    shape = scores.shape
    if 0 in shape:
        return scores.clone()
    eager, square = not torch.compiler.is_compiling(), shape[-1] == shape[-2] and sizes is None
    balanced, masses = (scores, None) if square else balance(scores, sizes)
    if eager and check and not scores.is_cpu:
        check_balanced(*balance(scores, sizes), shape[:-2])
    result = None
    if eager and iterations:
        try:
            result = _try_fused(balanced, masses, temperature, iterations, log)
        except cpu.OutOfRangeError:
            if scores.dtype == torch.float32:
                wide = scores.double()
                return _normalise(wide, temperature, iterations, tolerance, limit, None, sizes, check, log=log).float()
    if result is None:
        if masses is None:
            balanced, masses = balance(scores, sizes)
        if eager and scores.is_cpu:  # bad input makes the kernel give up, so it needs no check of its own
            check_balanced(balanced, masses, shape[:-2])
        if iterations is None:
            result = _FixedPoint.apply(plain.to_logits(balanced, temperature), masses, tolerance, limit)
        elif iterations:
            result = plain.iterate(plain.to_logits(balanced, temperature), masses, iterations)
        else:
            result = balanced / temperature
        result = result if log else result.exp()
    return result if result.shape == shape else result[:, : shape[-2], : shape[-1]].reshape(shape)


def _try_fused(scores: Tensor, masses: Masses | None, temperature: float, iterations: int, log: bool) -> Tensor | None:
    """Run the device's kernel, if it has one."""
    if _wants_triton(scores):
        return import_module("deepperm.assignment.gpu").iterate(scores, masses, temperature, iterations, log)
    return cpu.iterate(scores, masses, temperature, iterations, log) if scores.is_cpu else None


def _wants_triton(scores: Tensor) -> bool:
    # The Triton kernel has run only under the interpreter, so users must ask for it.
    fits = scores.is_cuda and scores.dtype == torch.float32 and max(scores.shape[-2:]) <= ON_CHIP
    return fits and os.environ.get("DEEPPERM_TRITON") == "1"


class _FixedPoint(torch.autograd.Function):
    """The converged log plan. Its gradient doesn't depend on the way there, so any shortcut is allowed."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, masses: Masses, tolerance: float, limit: int) -> Tensor:
        dtype = logits.dtype
        if tolerance < 1e-5:
            logits, masses = logits.double(), Masses(masses.rows.double(), masses.columns.double())
        converge = cpu.converge if logits.is_cpu else plain.converge
        spread = -logits.nan_to_num(neginf=0.0).amin((1, 2), keepdim=True)
        stages = ((spread / SHARP).clamp(min=1).log() / math.log(COOLING)).ceil()
        log_plan = logits
        for stage in range(int(stages.max()), 0, -1):
            # A plan at one temperature, raised to a power, is a good start for a lower one.
            due = (stages >= stage).flatten()
            warm = (log_plan / COOLING ** (stages * (stages == stage)))[due]
            warm = converge(warm, Masses(masses.rows[due], masses.columns[due]), max(tolerance, 1e-3), limit)
            log_plan = log_plan.index_put((due,), warm * COOLING)
        log_plan = converge(log_plan, masses, 0.95 * tolerance, limit)  # the margin is for rounding
        plan = log_plan.exp()
        errors = [(plan.sum(dim) - mass).abs() / mass.clamp(min=1) for dim, mass in zip((2, 1), masses, strict=True)]
        residual, item = torch.cat(errors, 1).amax(1).max(0)
        if not residual <= tolerance:
            message = (
                f"Sinkhorn's sums are off by {residual:.2g} in batch item {item} after {limit} iterations "
                f"(tolerance {tolerance:g}). Raise max_iterations, or check that the allowed pairs hold a matching."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        log_plan = log_plan.to(dtype)
        ctx.save_for_backward(log_plan)
        return log_plan

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (log_plan,) = ctx.saved_tensors
        place = "cpu" if grad.is_mps else grad.device  # the solve needs float64
        result = plain.fixed_point_gradient(log_plan.to(place), grad.masked_fill(log_plan.isneginf(), 0).to(place))
        return result.to(grad.device), None, None, None
