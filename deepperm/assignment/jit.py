"""Compiling numba kernels, and sharing a batch out over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import torch

WORK_PER_THREAD = 4_000_000  # multiply-adds that repay waking a thread


def kernel(function: Callable[..., Any], reorder: bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk if any cache folder is writable."""
    fastmath = {"reassoc", "contract", "nsz"} if reorder else False
    compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of a kernel. It is inlined, and counts no references in its hot loops.

    So it can't allocate, and may return an array only to another helper.
    """
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)


def vector_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose sums may be reordered, so that they vectorise."""
    return kernel(function, reorder=True)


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
