"""Exact linear assignment."""

from typing import Any

import lap
import numpy as np
import torch
from torch import Tensor

from deepperm.assignment.jit import kernel
from deepperm.assignment.problem import as_float, check_numbers, refuse
from deepperm.assignment.threads import run_batch

IN_CACHE = 2**17  # scores


def linear_assignment(scores: Tensor) -> Tensor:
    """Match min(n, m) rows with distinct columns so that the total score is highest.

    Args:
        scores: (..., n, m). Higher is better, and `-inf` forbids a pair.

    Returns:
        (..., n) int64 on the same device: each row's column, or -1 for a row left over.

    >>> linear_assignment(torch.tensor([[2.0, 6, 3], [5, 8, 7], [1, 4, 3], [1, 6, 2]]))
    tensor([ 0,  2, -1,  1])
    """
    scores = as_float(scores)
    n, m = scores.shape[-2:]
    if scores.numel() == 0:
        return torch.full(scores.shape[:-1], -1, device=scores.device)
    flat = np.ascontiguousarray(scores.numpy(force=True)).reshape(-1, n, m)
    columns = np.empty((len(flat), n), np.int64)
    if not run_batch(_maximise, len(flat), 16 * flat.size, flat, columns):
        check_numbers(scores.reshape(flat.shape), scores.shape[:-2])
        infeasible = torch.tensor([not _is_feasible(item) for item in flat])
        refuse(infeasible, scores.shape[:-2], "has no matching that avoids its forbidden pairs")
        raise ValueError("the scores are so far apart that their differences overflow")
    return torch.from_numpy(columns.reshape(scores.shape[:-1])).to(scores.device)


def permutation_matrix(columns: Tensor, width: int | None = None) -> Tensor:
    """Turn each row's column (..., n) into a 0/1 matrix (..., n, width). A -1 gives a row of zeros.

    With shuffled = P · ordered, P[i, j] = 1 when shuffled item i belongs at position j.

    >>> permutation_matrix(torch.tensor([1, -1]))
    tensor([[0., 1.],
            [0., 0.]])
    """
    slots = torch.arange(columns.shape[-1] if width is None else width, device=columns.device)
    return (columns[..., None] == slots).float()


def _maximise(start: int, stop: int, scores: np.ndarray, columns: np.ndarray) -> bool:
    """Negate, check and solve a few items at a time, so that only the first of those steps waits for memory."""
    batch, n, m = scores.shape
    alone = stop - start == batch  # then lapx's own threads are free
    count, threads = (
        (batch, torch.get_num_threads()) if alone and scores.size < 4 * IN_CACHE else (max(IN_CACHE // (n * m), 1), 1)
    )
    room = np.empty((count, n, m), scores.dtype)
    for first in range(start, stop, len(room)):
        items = slice(first, min(first + len(room), stop))
        costs = room[: items.stop - first]
        if not _negate(scores[items], costs):
            return False
        try:
            found: Any = lap.lapjvh_batch(costs, extend_cost=True, return_cost=False, n_threads=threads, output="pairs")
        except ValueError:
            return False
        _note(np.frombuffer(b"".join(found), np.int64), columns[items])  # faster than np.stack
    return True


@kernel
def _negate(scores: np.ndarray, costs: np.ndarray) -> bool:
    """Also says whether there is neither NaN nor +inf."""
    source, target, fine = scores.ravel(), costs.ravel(), True
    for k in range(len(source)):
        target[k] = -source[k]
        fine &= source[k] < source.dtype.type(np.inf)
    return fine


@kernel
def _note(pairs: np.ndarray, columns: np.ndarray) -> None:
    columns[:] = -1
    for item, own in enumerate(pairs.reshape(len(columns), -1, 2)):
        for k in range(len(own)):
            columns[item, own[k, 0]] = own[k, 1]


def _is_feasible(scores: np.ndarray) -> bool:
    forbidden, *_ = lap.lapjvh(np.isinf(scores).astype(np.float32), extend_cost=True)
    return forbidden == 0
