"""Sharing a batch out over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

WORK_PER_THREAD = 4_000_000  # multiply-adds that repay waking a thread


def run_batch(function: Callable[..., bool], items: int, work: int, *arguments: Any) -> bool:
    """Call `function(start, stop, *arguments)` on slices of a batch, and say whether all succeeded."""
    threads = 1 if work < 2 * WORK_PER_THREAD else min(torch.get_num_threads(), items, work // WORK_PER_THREAD)
    if threads == 1:
        return function(0, items, *arguments)
    edges = [items * thread // threads for thread in range(threads + 1)]
    others = [_pool().submit(function, *edges[thread : thread + 2], *arguments) for thread in range(1, threads)]
    return all([function(0, edges[1], *arguments), *(other.result() for other in others)])


@cache
def _pool() -> ThreadPoolExecutor:
    """numba's own pools don't survive the fork of a loader worker. This one is made anew there."""
    return ThreadPoolExecutor(os.cpu_count())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
