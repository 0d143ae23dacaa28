"""Exact linear assignment."""

from typing import cast

import lap
import numpy as np
import torch
from torch import Tensor

from deepperm.assignment.problem import as_float, check_numbers, refuse


def linear_assignment(scores: Tensor) -> Tensor:
    """Match min(n, m) rows with distinct columns so that the total score is highest.

    Args:
        scores: (..., n, m). Higher is better, and `-inf` forbids a pair.

    Returns:
        (..., n) int64 on the same device: each row's column, or -1 for a row left over.

    >>> linear_assignment(torch.tensor([[2.0, 6, 3], [5, 8, 7], [1, 4, 3], [1, 6, 2]]))
    tensor([ 0,  2, -1,  1])
    """
    scores = as_float(scores.detach())
    n, m = scores.shape[-2:]
    if scores.numel() == 0:
        return torch.full(scores.shape[:-1], -1, device=scores.device)
    flat = scores.reshape(-1, n, m)
    check_numbers(flat, scores.shape[:-2])
    costs = flat.neg().cpu().numpy()
    try:
        columns = _minimise(costs)
    except ValueError:
        infeasible = torch.tensor([not _is_feasible(item) for item in costs])
        refuse(infeasible, scores.shape[:-2], "has no matching that avoids its forbidden pairs")
        raise
    return torch.from_numpy(columns).view(scores.shape[:-1]).to(scores.device)


def permutation_matrix(columns: Tensor, width: int | None = None) -> Tensor:
    """Turn each row's column (..., n) into a 0/1 matrix (..., n, width). A -1 gives a row of zeros.

    With shuffled = P · ordered, P[i, j] = 1 when shuffled item i belongs at position j.

    >>> permutation_matrix(torch.tensor([1, -1]))
    tensor([[0., 1.],
            [0., 0.]])
    """
    slots = torch.arange(columns.shape[-1] if width is None else width, device=columns.device)
    return (columns[..., None] == slots).float()


def _minimise(costs: np.ndarray) -> np.ndarray:
    batch, n, m = costs.shape
    rows, columns = lap.lapjvh_batch(costs, extend_cost=True, return_cost=False, n_threads=torch.get_num_threads())
    joined = bytearray().join(cast(list[bytes], columns))  # faster than np.stack
    matched = np.frombuffer(joined, np.int64).reshape(batch, -1)
    if n <= m:
        return matched
    result = np.full((batch, n), -1)
    np.put_along_axis(result, np.stack(rows), matched, 1)
    return result


def _is_feasible(costs: np.ndarray) -> bool:
    forbidden, *_ = lap.lapjvh(np.isinf(costs).astype(np.float32), extend_cost=True)
    return forbidden == 0
