"""The Triton kernels as operations on float32 tensors. They are the counterparts of those in `cpu`."""

from typing import Any

import torch
from torch import Tensor

from deepperm.assignment import gpu_kernels
from deepperm.assignment.fused import Fused
from deepperm.assignment.problem import Masses, balance, is_square

TILE, CELLS_PER_WARP = 8192, 256


def iterate(scores: Tensor, sizes: Tensor | None, temperature: float, iterations: int, log: bool) -> Tensor:
    """Run a fixed count of iterations on (..., n, m), or on its balanced problem. It never waits for the device."""
    scores, masses = (scores, (None, None)) if is_square(scores, sizes) else balance(scores, sizes)
    run = _opaque if torch.compiler.is_compiling() else _iterate  # an operator's dispatch would slow eager calls
    return Fused.apply(scores, run, (*masses, float(temperature), iterations, log))


def converge(
    scores: Tensor, masses: Masses | None, temperature: float, tolerance: float, limit: int, widest: float, log: bool
) -> tuple[Tensor, bool]:
    """The plan or its logarithm, and whether it is right. `gpu_kernels.converge` says when it isn't."""
    out, failures = scores.new_empty(scores.shape), scores.new_empty(scores.shape[:-2], dtype=torch.int8)
    settings = float(temperature), float(tolerance), limit, min(widest, 3e38), int(log)
    _launch(gpu_kernels.converge, scores, (*(masses or (None, None)), out, failures), settings)
    return out, not failures.cpu().any()


def _iterate(
    scores: Tensor,
    grad: Tensor | None,
    row_masses: Tensor | None,
    column_masses: Tensor | None,
    temperature: float,
    iterations: int,
    log: bool,
) -> Tensor:
    *batch, n, m = scores.shape
    out = scores.new_empty(scores.shape)
    if grad is None:
        room: tuple[Tensor | None, ...] = None, out, None
    else:
        room = grad.contiguous(), torch.empty_like(out), scores.new_empty(*batch, iterations, n + m)
    _launch(gpu_kernels.iterate, scores, (row_masses, column_masses, out, *room), (temperature, iterations, int(log)))
    return out


_operator = torch.library.custom_op("deepperm::sinkhorn", _iterate, mutates_args=())
_operator.register_fake(lambda scores, *_: scores.new_empty(scores.shape))


def _opaque(*arguments: Any) -> Tensor:
    """`_iterate`, as one node of a compiled graph."""
    return _operator(*arguments)


def _launch(kernel: Any, scores: Tensor, tensors: tuple[Tensor | None, ...], settings: tuple[float, ...]) -> None:
    n, m = scores.shape[-2:]
    columns = _power_of_two(m)
    rows = min(_power_of_two(n), max(TILE // columns, 1))
    warps = min(max(rows * columns // CELLS_PER_WARP, 1), 8)
    with torch.cuda.device_of(scores):
        kernel[scores.numel() // (n * m),](
            scores.contiguous(), *tensors, n, m, *settings, rows, columns, num_warps=warps
        )


def _power_of_two(count: int) -> int:
    """At least 8, so that the smallest sizes share one compiled kernel."""
    return max(1 << (count - 1).bit_length(), 8)
