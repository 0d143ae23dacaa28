"""Blocks of matrices for the CPU kernels, and their products with vectors.

A block is laid out (n, m, lanes). Small problems sit side by side in WIDTH lanes, so that one vector
instruction serves them all. A large one has a single lane, and its rows are padded to whole strips.
Vectors are flat, with the lanes innermost.
"""

import numpy as np
from numpy import ndarray

from deepperm.assignment.jit import kernel
from deepperm.assignment.strips import WIDTH, load, multiply_add, repeat, store, total

BAND = 16  # rows that are walked together, so that they stay in cache


@kernel
def padded(m: int, lanes: int) -> int:
    """The row length of a block. Multiples of 256 are avoided, as their rows would share cache sets."""
    length = m + -m % WIDTH
    return m if lanes > 1 else length + WIDTH * (length % 256 == 0)


@kernel
def aligned(size: int, like: ndarray) -> ndarray:
    """An empty array whose strips don't straddle cache lines."""
    raw = np.empty(size + WIDTH, like.dtype)
    skip = -np.int64(raw.ctypes.data) % 64 // raw.itemsize
    return raw[skip : skip + size]


@kernel
def times(matrix: ndarray, vector: ndarray, out: ndarray) -> None:
    n, m, lanes = matrix.shape
    length = m * lanes
    for i in range(n):
        sums = repeat(matrix.dtype.type(0))
        for k in range(0, length, WIDTH):
            sums = multiply_add(load(matrix, i * length + k), load(vector, k), sums)
        if lanes == 1:
            out[i] = total(sums)
        else:
            store(out, i * WIDTH, sums)


@kernel
def transpose_times(matrix: ndarray, vector: ndarray, out: ndarray) -> None:
    n, m, lanes = matrix.shape
    length, zero = m * lanes, repeat(matrix.dtype.type(0))
    for top in range(0, n, BAND):
        for k in range(0, length, WIDTH):
            sums = load(out, k) if top else zero
            for i in range(top, min(top + BAND, n)):
                factor = repeat(vector[np.uint64(i)]) if lanes == 1 else load(vector, i * WIDTH)
                sums = multiply_add(load(matrix, i * length + k), factor, sums)
            store(out, k, sums)


@kernel
def sum_of_outer_products(a: ndarray, b: ndarray, c: ndarray, d: ndarray, out: ndarray) -> None:
    """out = Σ_t a[t] ⊗ b[t] + c[t] ⊗ d[t]."""
    n, m, lanes = out.shape
    length, zero = m * lanes, repeat(out.dtype.type(0))
    for top in range(0, n, BAND):
        for k in range(0, length, WIDTH):
            for i in range(top, min(top + BAND, n)):
                first, second = zero, zero
                for t in range(len(a)):
                    row, column = (t * n + i) * lanes, t * length + k
                    first = multiply_add(repeat(a[t, i]) if lanes == 1 else load(a, row), load(b, column), first)
                    second = multiply_add(repeat(c[t, i]) if lanes == 1 else load(c, row), load(d, column), second)
                store(out, i * length + k, multiply_add(first, repeat(out.dtype.type(1)), second))
