"""The CPU kernels as operations on tensors."""

import numpy as np
import torch
from torch import Tensor

from deepperm.assignment import cpu_kernels
from deepperm.assignment.fused import Fused
from deepperm.assignment.jit import run_batch
from deepperm.assignment.problem import Masses


class OutOfRangeError(ArithmeticError):
    """The scalings outgrew the floating-point type, or the scores are invalid."""


def iterate(scores: Tensor, masses: Masses | None, temperature: float, iterations: int, log: bool) -> Tensor:
    """Run a fixed count of iterations on (..., n, m). Without `masses`, every line sums to 1."""
    return Fused.apply(scores, _run, (masses, float(temperature), iterations, log))


def converge(logits: Tensor, masses: Masses, tolerance: float, limit: int) -> Tensor:
    """The fused counterpart of `plain.converge`."""
    source = logits.contiguous().numpy()
    out = np.empty_like(source)
    arguments = source, masses.rows.numpy(), masses.columns.numpy(), float(tolerance), limit, out
    run_batch(cpu_kernels.converge, len(source), 100 * source.size, *arguments)
    return torch.from_numpy(out)


def _run(
    scores: Tensor, grad: Tensor | None, masses: Masses | None, temperature: float, iterations: int, log: bool
) -> Tensor:
    source = _array(scores)
    rows = columns = np.empty((0, 0), source.dtype)
    if masses is not None:
        rows, columns = (mass.to(scores.dtype).numpy() for mass in masses)
    given = source[:0] if grad is None else _array(grad)
    out = np.empty(scores.shape, source.dtype)
    arguments = source, rows, columns, temperature, iterations, log, given, out.reshape(source.shape)
    if not run_batch(cpu_kernels.iterate, len(source), 4 * (iterations + 10) * source.size, *arguments):
        raise OutOfRangeError
    return torch.from_numpy(out)


def _array(matrices: Tensor) -> np.ndarray:
    array = np.ascontiguousarray(matrices.numpy(force=True))
    return array if array.ndim == 3 else array.reshape(-1, *array.shape[-2:])
