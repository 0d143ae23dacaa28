"""Fused Sinkhorn in Triton, in the log domain.

One program takes one item through all its iterations, and normalises it in place, a tile of whole rows at a time.
The item stays in the chip's caches meanwhile. `i` (rows, 1) and `j` (1, columns) number a tile's cells.
Several threads may hold one cell, so a barrier stands between reading a cell and writing it, and the reverse.
"""

import triton
import triton.language as tl

Tile = tl.tensor
INF, LOWEST = tl.constexpr(float("inf")), tl.constexpr(-3.4e38)


@triton.jit(do_not_specialize=["n", "iterations", "log"])
def iterate(
    scores: Tile,
    row_masses: Tile,
    column_masses: Tile,
    out: Tile,
    grad: Tile,
    logits: Tile,
    steps: Tile,
    n: int,
    m: int,
    temperature: float,
    iterations: int,
    log: int,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    """Write the plan to `out` or, given `grad`, note what each step subtracts in `steps` and undo them one by one.

    `logits` is room for the iteration. Without `grad` it may be `out` itself.
    """
    item = tl.program_id(0).to(tl.int64)
    i, j = tl.arange(0, rows)[:, None], tl.arange(0, columns)[None, :]
    scores, logits, out = scores + item * n * m, logits + item * n * m, out + item * n * m
    log_columns = _log_masses(column_masses, j, m)
    if grad is not None:
        steps += item * iterations * (n + m)
    _lay_out(scores, logits, temperature, n, m, i, j)
    peak, excess, done = tl.zeros_like(log_columns), tl.zeros_like(log_columns), 0
    while done < iterations:
        peak, excess = _sweep(logits, row_masses, peak, excess, steps, n, m, i, j)
        excess -= log_columns
        if grad is not None:
            tl.store(steps + n + j, peak + excess, j < m)
            steps += n + m
        done += 1
    if grad is None:
        _finish(logits, out, peak, excess, log, n, m, i, j)
    else:
        totals = _seed(logits, grad + item * n * m, out, peak, excess, log, temperature, n, m, i, j)
        while done > 0:
            steps -= n + m
            totals = _undo(logits, row_masses, log_columns, totals, steps, out, n, m, i, j)
            done -= 1


@triton.jit(do_not_specialize=["n", "limit", "log"])
def converge(
    scores: Tile,
    row_masses: Tile,
    column_masses: Tile,
    out: Tile,
    failures: Tile,
    n: int,
    m: int,
    temperature: float,
    tolerance: float,
    limit: int,
    widest: float,
    log: int,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    """Follow `plain.converge`, but stop each item on its own. One whose logits span over `widest` fails at once."""
    item = tl.program_id(0).to(tl.int64)
    i, j = tl.arange(0, rows)[:, None], tl.arange(0, columns)[None, :]
    scores, out = scores + item * n * m, out + item * n * m
    log_columns = _log_masses(column_masses, j, m)
    if _lay_out(scores, out, temperature, n, m, i, j) > widest:
        limit = 0
    zeros = tl.zeros_like(log_columns)
    peak, excess, drift, error, done = zeros, zeros, zeros, INF, 0
    while (done < limit) & (error > tolerance):
        peak, excess = _sweep(out, row_masses, peak, excess + drift, None, n, m, i, j)
        excess -= log_columns
        error = tl.max(tl.abs(tl.exp(peak + excess) - 1))
        momentum = tl.minimum(tl.maximum(done - 2, 0) / (done + 6), 0.98)
        drift = (drift + tl.minimum(tl.maximum(peak + excess, -1.0), 1.0)) * momentum
        done += 1
    _finish(out, out, zeros, zeros, log, n, m, i, j)
    tl.store(failures + item, error > tolerance)


@triton.jit
def _tile(first: int, n: int, m: int, i: Tile, j: Tile) -> tuple[Tile, Tile]:
    """The offsets of the tile that begins at row `first`, and which of them lie in the item."""
    return (i + first) * m + j, (i + first < n) & (j < m)


@triton.jit
def _log_masses(masses: Tile, lines: Tile, count: int) -> Tile:
    result = tl.zeros(lines.shape, tl.float32)
    if masses is not None:
        result = tl.log(tl.maximum(tl.load(masses + tl.program_id(0) * count + lines, lines < count, other=1.0), 1.0))
    return result


@triton.jit
def _split(peak: Tile, total: Tile) -> tuple[Tile, Tile]:
    """A log-sum-exp in two parts, as a large peak would swallow the rest. Both are 0 for a line that is all -inf."""
    return tl.where(total == 0, 0.0, peak), tl.log(tl.where(total == 0, 1.0, total))


@triton.jit
def _lay_out(scores: Tile, logits: Tile, temperature: float, n: int, m: int, i: Tile, j: Tile) -> Tile:
    """Write `plain.to_logits` of the scores, and return their span."""
    first, span = 0, 0.0
    while first < n:
        cells, inside = _tile(first, n, m, i, j)
        given = tl.load(scores + cells, inside, other=-INF)
        x = (given - tl.maximum(tl.max(given, 1, keep_dims=True), LOWEST)) / temperature
        x = tl.where(x < LOWEST / 4, LOWEST / 4, x)
        span = tl.maximum(span, tl.max(tl.where(given == -INF, 0.0, -x)))
        tl.store(logits + cells, tl.where(given == -INF, given, x), inside)
        first += i.shape[0]
    tl.debug_barrier()
    return span


@triton.jit
def _sweep(
    logits: Tile, row_masses: Tile, peak: Tile, excess: Tile, steps: Tile, n: int, m: int, i: Tile, j: Tile
) -> tuple[Tile, Tile]:
    """Subtract `peak` and `excess` from the columns, normalise the rows, and return the columns' log-sum-exp."""
    first, highest, total = 0, tl.full(j.shape, LOWEST, tl.float32), tl.zeros(j.shape, tl.float32)
    while first < n:
        cells, inside = _tile(first, n, m, i, j)
        x = tl.load(logits + cells, inside, other=-INF) - peak - excess
        top = tl.maximum(tl.max(x, 1, keep_dims=True), LOWEST)
        top, rest = _split(top, tl.sum(tl.exp(x - top), 1, keep_dims=True))
        rest -= _log_masses(row_masses, i + first, n)
        x = x - top - rest
        higher = tl.maximum(highest, tl.max(x, 0, keep_dims=True))
        total = total * tl.exp(highest - higher) + tl.sum(tl.exp(x - higher), 0, keep_dims=True)
        highest = higher
        tl.debug_barrier()
        tl.store(logits + cells, x, inside)
        if steps is not None:
            tl.store(steps + i + first, top + rest, i + first < n)
        first += i.shape[0]
    tl.debug_barrier()
    return _split(highest, total)


@triton.jit
def _finish(logits: Tile, out: Tile, peak: Tile, excess: Tile, log: int, n: int, m: int, i: Tile, j: Tile) -> None:
    first = 0
    while first < n:
        cells, inside = _tile(first, n, m, i, j)
        x = tl.load(logits + cells, inside, other=-INF) - peak - excess
        tl.debug_barrier()
        tl.store(out + cells, tl.where(log != 0, x, tl.exp(x)), inside)
        first += i.shape[0]


@triton.jit
def _seed(
    logits: Tile,
    grad: Tile,
    out: Tile,
    peak: Tile,
    excess: Tile,
    log: int,
    temperature: float,
    n: int,
    m: int,
    i: Tile,
    j: Tile,
) -> Tile:
    """Finish the log plan, write its gradient over the temperature to `out`, and return that one's column sums."""
    _finish(logits, logits, peak, excess, 1, n, m, i, j)
    tl.debug_barrier()
    first, totals = 0, tl.zeros(j.shape, tl.float32)
    while first < n:
        cells, inside = _tile(first, n, m, i, j)
        x = tl.load(logits + cells, inside, other=-INF)
        g = tl.where(x == -INF, 0.0, tl.load(grad + cells, inside, other=0.0))
        g *= tl.where(log != 0, 1.0, tl.exp(x)) / temperature
        totals += tl.sum(g, 0, keep_dims=True)
        tl.store(out + cells, g, inside)
        first += i.shape[0]
    tl.debug_barrier()
    return totals


@triton.jit
def _undo(
    logits: Tile,
    row_masses: Tile,
    log_columns: Tile,
    totals: Tile,
    steps: Tile,
    out: Tile,
    n: int,
    m: int,
    i: Tile,
    j: Tile,
) -> Tile:
    """Take the logits and their gradient in `out` back by one iteration. `totals` are the gradient's column sums."""
    column_step = tl.load(steps + n + j, j < m, other=0.0)
    first, earlier = 0, tl.zeros(j.shape, tl.float32)
    while first < n:
        cells, inside = _tile(first, n, m, i, j)
        x = tl.load(logits + cells, inside, other=-INF)
        g = tl.load(out + cells, inside, other=0.0) - tl.exp(x - log_columns) * totals
        x += column_step
        g -= tl.exp(x - _log_masses(row_masses, i + first, n)) * tl.sum(g, 1, keep_dims=True)
        x += tl.load(steps + i + first, i + first < n, other=0.0)
        earlier += tl.sum(g, 0, keep_dims=True)
        tl.debug_barrier()
        tl.store(logits + cells, x, inside)
        tl.store(out + cells, g, inside)
        first += i.shape[0]
    tl.debug_barrier()
    return earlier
