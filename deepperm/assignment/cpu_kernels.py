"""Fused Sinkhorn kernels for the CPU.

They exponentiate once, K = exp(logits), and then iterate on the scalings of plan = u K v, at one
multiply-add a cell. The padding of a block is forbidden and has no mass.

Cells of K that would underflow are zero. That is harmless while u and v stay below a bound,
which the kernels watch.
"""

import math

import numpy as np
from numpy import ndarray

from deepperm.assignment.blocks import aligned, padded, sum_of_outer_products, times, transpose_times
from deepperm.assignment.jit import kernel, vector_kernel
from deepperm.assignment.strips import WIDTH


@kernel
def _exp(values: ndarray, out: ndarray) -> None:
    """exp of non-positive numbers, and 0 where it would all but underflow."""
    if values.itemsize == 8:
        for k in range(len(values)):
            out[k] = 0.0 if values[k] < -700 else math.exp(values[k])
        return
    f = np.float32  # the library's expf doesn't vectorise: 2^power times a Taylor series does
    for k in range(len(values)):
        x = f(values[k])
        power = np.floor(x * f(1.442695041) + f(0.5))
        r = x - power * f(0.693359375) + power * f(2.12194440e-4)
        series = f(1 / 24) + r * (f(1 / 120) + r * (f(1 / 720) + r * f(1 / 5040)))
        series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
        scale = np.int32((np.int32(power) + 127) << 23).view(np.float32)
        out[k] = f(0) if x < -80 else series * scale


@kernel
def _bound(values: ndarray) -> float:
    return 1e12 if values.itemsize == 4 else 1e120


@kernel
def _two_blocks(scores: ndarray, lanes: int) -> tuple[ndarray, ndarray]:
    n, m = scores.shape[1], padded(scores.shape[2], lanes)
    both = aligned(2 * n * m * lanes, scores).reshape(2, n, m, lanes)
    return both[0], both[1]


@kernel
def _centre(scores: ndarray, temperature: float, logits: ndarray, shifts: ndarray) -> None:
    """Lay `scores` (lanes, n, m) out as logits whose rows, then columns, peak at 0; keep the columns' shifts."""
    items, n, m = scores.shape
    lanes = logits.shape[2]
    if scores.size < logits.size:
        logits[:], shifts[:] = -np.inf, -np.inf
    real = scores.dtype.type
    lowest, divisor = real(np.finfo(scores.dtype).min), real(temperature)
    peaks = np.empty(m, scores.dtype)
    for lane in range(items):
        peaks[:] = lowest
        for i in range(n):
            peak = lowest
            for j in range(m):
                peak = scores[lane, i, j] if scores[lane, i, j] > peak else peak
            for j in range(m):
                value = (scores[lane, i, j] - peak) / divisor
                logits[i, j, lane] = value
                peaks[j] = value if value > peaks[j] else peaks[j]
        for i in range(n):
            for j in range(m):
                logits[i, j, lane] -= peaks[j]
        for j in range(m):
            shifts[j * lanes + lane] = peaks[j]


@kernel
def _rescale(masses: ndarray, sums: ndarray) -> bool:
    """Turn `sums` into the scalings that give `masses`, and say whether they stay in bounds."""
    bound, zero = sums.dtype.type(_bound(sums)), sums.dtype.type(0)
    safe = True
    for k in range(len(sums)):
        sums[k] = masses[k] / sums[k] if masses[k] > 0 else zero
        safe &= sums[k] < bound
    return safe


@kernel
def _lay_out(masses: ndarray, start: int, items: int, length: int, lanes: int, out: ndarray) -> None:
    """Write the masses of a block in its layout. An empty `masses` stands for ones."""
    out[:] = 0
    for lane in range(items):
        for k in range(length):
            out[k * lanes + lane] = masses[start + lane, k] if masses.size else 1


@kernel
def _store(logits: ndarray, gibbs: ndarray, u: ndarray, v: ndarray, log: bool, out: ndarray) -> None:
    """Write u K v, or its logarithm, to `out` (lanes, n, m)."""
    (items, n, m), lanes = out.shape, logits.shape[2]
    columns = np.empty(m, v.dtype)
    for lane in range(items):
        for j in range(m):
            columns[j] = np.log(v[j * lanes + lane]) if log else v[j * lanes + lane]
        for i in range(n):
            row = np.log(u[i * lanes + lane]) if log else u[i * lanes + lane]
            for j in range(m):
                out[lane, i, j] = (
                    logits[i, j, lane] + (row + columns[j]) if log else gibbs[i, j, lane] * row * columns[j]
                )


@vector_kernel
def _reverse(
    logits: ndarray, gibbs: ndarray, u: ndarray, v: ndarray, rows: ndarray, columns: ndarray, out: ndarray
) -> None:
    """Turn the gradient of the log plan, in `out` (lanes, n, m), into that of the logits. Spoils `logits`."""
    (items, n, m), lanes = out.shape, logits.shape[2]
    zero, one = out.dtype.type(0), out.dtype.type(1)
    grad_u, grad_v, totals = np.zeros_like(rows), np.zeros_like(columns), np.empty(m, out.dtype)
    for lane in range(items):
        totals[:] = 0
        for i in range(n):
            total = zero
            for j in range(m):
                weight = out[lane, i, j] if logits[i, j, lane] > -np.inf else zero
                out[lane, i, j] = weight
                total += weight
                totals[j] += weight
            grad_u[i * lanes + lane] = total
        for j in range(m):
            grad_v[j * lanes + lane] = totals[j]
    alpha, beta = aligned(u.size, u).reshape(u.shape), aligned(v.size, v).reshape(v.shape)
    for t in range(len(u) - 1, -1, -1):
        for k in range(len(columns)):
            beta[t, k] = grad_v[k] * v[t + 1, k] / max(columns[k], one)
        times(gibbs, beta[t], alpha[t])
        for k in range(len(rows)):
            alpha[t, k] = (grad_u[k] - u[t, k] * alpha[t, k]) * u[t, k] / max(rows[k], one)
            grad_u[k] = 0
        transpose_times(gibbs, alpha[t], grad_v)
        for k in range(len(columns)):
            grad_v[k] *= -v[t, k]
    sum_of_outer_products(u, beta, alpha, v, logits)
    for lane in range(items):
        for i in range(n):
            for j in range(m):
                out[lane, i, j] -= gibbs[i, j, lane] * logits[i, j, lane]


@kernel
def iterate(
    start: int,
    stop: int,
    scores: ndarray,
    row_masses: ndarray,
    column_masses: ndarray,
    temperature: float,
    iterations: int,
    log: bool,
    grad: ndarray,
    out: ndarray,
) -> bool:
    """Write the plan to `out` or, given its gradient `grad`, the gradient of the scores.

    Backward repeats the forward pass while the block is in cache, so nothing is kept in between.
    Returns False if the scalings leave their bounds, as bad input also makes them do.
    """
    _, n, m = scores.shape
    lanes = WIDTH if m < 28 and n < 100 and stop - start > 2 + m // 4 else 1
    logits, gibbs = _two_blocks(scores, lanes)
    rows, columns = aligned(n * lanes, scores), aligned(logits[0].size, scores)
    u = aligned(iterations * len(rows), scores).reshape(iterations, -1)
    v = aligned((iterations + 1) * len(columns), scores).reshape(iterations + 1, -1)
    for first in range(start, stop, lanes):
        last = min(first + lanes, stop)
        block = out[first:last]
        _lay_out(row_masses, first, last - first, n, lanes, rows)
        _lay_out(column_masses, first, last - first, m, lanes, columns)
        _centre(scores[first:last], temperature, logits, v[1])
        _exp(v[1], v[0])
        _exp(logits.ravel(), gibbs.ravel())
        for t in range(iterations):
            times(gibbs, v[t], u[t])
            safe = _rescale(rows, u[t])
            transpose_times(gibbs, u[t], v[t + 1])
            if not (safe and _rescale(columns, v[t + 1])):
                return False
        if not (grad.size and log):
            _store(logits, gibbs, u[-1], v[-1], log, block)
        if grad.size:
            cells, given = block.ravel(), grad[first:last].ravel()
            factor = scores.dtype.type(1 / temperature)
            for k in range(len(cells)):
                cells[k] = given[k] * factor if log else given[k] * factor * cells[k]
            _reverse(logits, gibbs, u, v, rows, columns, block)
    return True


@kernel
def _relax(masses: ndarray, sums: ndarray, scalings: ndarray, overshoot: float, tolerance: float) -> tuple[bool, bool]:
    """Write the next scalings over `sums`. Says whether the old ones were in tolerance, and the new in bounds.

    Each line is corrected past its mass, by so little that the dual objective still rises.
    """
    real = sums.dtype.type
    bound, slack, gain, reach = real(math.sqrt(_bound(sums))), real(tolerance), real(overshoot), real(1 - overshoot)
    done, safe = True, True
    for k in range(len(sums)):
        error = real(1) - scalings[k] * sums[k] / masses[k] if masses[k] > 0 else real(0)
        done &= abs(error) <= slack
        sums[k] = masses[k] / sums[k] * (real(1) + gain * min(max(error, -reach), reach)) if masses[k] > 0 else real(1)
        safe &= sums[k] < bound
    return done, safe


@kernel
def converge(
    start: int, stop: int, logits: ndarray, rows: ndarray, columns: ndarray, tolerance: float, limit: int, out: ndarray
) -> bool:
    """Write log plans to `out`, stopping each item on its own. Large scalings are folded into the logits."""
    _, n, m = logits.shape
    centred, gibbs = _two_blocks(logits, 1)
    u, next_u = np.empty(n, logits.dtype), np.empty(n, logits.dtype)
    length = gibbs.shape[1]
    v, next_v, masses = aligned(length, logits), aligned(length, logits), aligned(length, logits)
    for item in range(start, stop):
        _lay_out(columns, item, 1, m, 1, masses)
        source, step, done = logits[item : item + 1], 0, False
        while not done and step < limit:
            _centre(source, 1.0, centred, next_v)
            _exp(next_v, v)
            _exp(centred.ravel(), gibbs.ravel())
            u[:] = 1
            first, safe, columns_done = step, True, False
            while safe and step < limit:
                overshoot = min(max(step - 4, 0) / (step + 12), 0.98) if step > first else 0.0
                times(gibbs, v, next_u)
                rows_done, safe = _relax(rows[item], next_u, u, overshoot, tolerance)
                done = rows_done and columns_done
                if done:
                    break
                u, next_u = next_u, u
                transpose_times(gibbs, u, next_v)
                columns_done, columns_safe = _relax(masses, next_v, v, overshoot, tolerance / max(overshoot, 1e-9))
                v, next_v = next_v, v
                safe &= columns_safe
                step += 1
            source = out[item : item + 1]
            _store(centred, gibbs, u, v, True, source)
    return True
