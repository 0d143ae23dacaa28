"""Compiling numba kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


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
