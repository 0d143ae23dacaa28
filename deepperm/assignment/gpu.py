"""Fused Sinkhorn in Triton, for matrices that fit on chip. One program holds one item, in the log domain."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from deepperm.assignment.fused import Fused
from deepperm.assignment.problem import Masses, balance


@triton.jit
def _normalise(x: tl.tensor, log_mass: tl.tensor, axis: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Give each line its mass, and return what was subtracted. A line that is all -inf stays so."""
    peak = tl.max(x, axis, keep_dims=True)
    dead = peak == -float("inf")
    peak = tl.where(dead, 0.0, peak)
    excess = tl.log(tl.where(dead, 1.0, tl.sum(tl.exp(x - peak), axis, keep_dims=True))) - log_mass
    return x - peak - excess, peak + excess


@triton.jit
def fused_kernel(
    scores: tl.tensor,
    row_masses: tl.tensor,
    column_masses: tl.tensor,
    grad: tl.tensor,
    steps: tl.tensor,
    out: tl.tensor,
    n: int,
    m: int,
    temperature: float,
    iterations: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    weighted: tl.constexpr,
    log: tl.constexpr,
    backward: tl.constexpr,
) -> None:
    """Write the plan or, going `backward`, repeat the steps, note them in `steps` and undo them one by one."""
    item = tl.program_id(0).to(tl.int64)
    i, j = tl.arange(0, rows)[:, None], tl.arange(0, columns)[None, :]
    cells, inside = (item * n + i) * m + j, (i < n) & (j < m)
    given = tl.load(scores + cells, inside, other=-float("inf"))
    forbidden = given == -float("inf")
    x = (given - tl.maximum(tl.max(given, 1, keep_dims=True), -3.4e38)) / temperature
    x = tl.where(forbidden, given, tl.where(x < -8e37, -8e37, x))
    log_rows, log_columns = tl.zeros((rows, 1), tl.float32), tl.zeros((1, columns), tl.float32)
    if weighted:
        log_rows = tl.log(tl.maximum(tl.load(row_masses + item * n + i, i < n, other=1.0), 1.0))
        log_columns = tl.log(tl.maximum(tl.load(column_masses + item * m + j, j < m, other=1.0), 1.0))
    own = steps + item * iterations * (rows + columns)
    for t in range(iterations):
        x, row_step = _normalise(x, log_rows, 1)
        x, column_step = _normalise(x, log_columns, 0)
        if backward:
            tl.store(own + t * (rows + columns) + i, row_step)
            tl.store(own + t * (rows + columns) + rows + j, column_step)
    if backward:
        tl.debug_barrier()
        g = tl.where(forbidden, 0.0, tl.load(grad + cells, inside, other=0.0))
        if not log:
            g *= tl.exp(x)
        for t in range(iterations):
            step = own + (iterations - 1 - t) * (rows + columns)
            g -= tl.exp(x - log_columns) * tl.sum(g, 0, keep_dims=True)
            x += tl.load(step + rows + j)
            g -= tl.exp(x - log_rows) * tl.sum(g, 1, keep_dims=True)
            x += tl.load(step + i)
        x = g / temperature
    elif not log:
        x = tl.exp(x)
    tl.store(out + cells, x, inside)


def iterate(scores: Tensor, sizes: Tensor | None, temperature: float, iterations: int, log: bool) -> Tensor:
    """The counterpart of `cpu.iterate`, for float32. It never waits for the host."""
    scores, masses = (
        (scores, None) if sizes is None and scores.shape[-2] == scores.shape[-1] else balance(scores, sizes)
    )
    return Fused.apply(scores.contiguous(), _launch, (masses, float(temperature), iterations, log))


def _launch(
    scores: Tensor, grad: Tensor | None, masses: Masses | None, temperature: float, iterations: int, log: bool
) -> Tensor:
    n, m = scores.shape[-2:]
    batch, rows, columns = scores.numel() // (n * m), triton.next_power_of_2(n), triton.next_power_of_2(m)
    out = torch.empty_like(scores)
    extra = (out, out) if grad is None else (grad.contiguous(), scores.new_empty(batch, iterations, rows + columns))
    switches = masses is not None, log, grad is not None
    with torch.cuda.device_of(scores):
        fused_kernel[batch,](
            *(scores, *(masses or (out, out)), *extra, out, n, m, temperature, iterations, rows, columns, *switches),
            num_warps=min(max(rows * columns // 512, 1), 16),
        )
    return out
