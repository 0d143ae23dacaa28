"""Sinkhorn on a CUDA device, beside the plain loop and its compiled form."""

import os
from functools import partial

import torch

from benchmarks.sinkhorn import both_ways, plain_loop
from benchmarks.timing import best_seconds, heading, ms, row
from deepperm import sinkhorn


def main() -> None:
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    title = f"Forward and backward on {torch.cuda.get_device_name()}, 20 iterations: milliseconds"
    heading(title, "batch × n", "Triton", "default path", "loop", "compiled loop", "loop / Triton", "compiled / Triton")
    ours = partial(sinkhorn, check=False)
    for batch, n in (32, 8), (256, 9), (4096, 9), (256, 32), (256, 64), (64, 128):
        scores, weights = (
            torch.randn(batch, n, n, device="cuda", requires_grad=True),
            torch.randn(batch, n, n, device="cuda"),
        )
        times = []
        for triton, method in (
            ("1", ours),
            ("0", ours),
            ("0", plain_loop),
            ("0", torch.compile(plain_loop, dynamic=False)),
        ):
            os.environ["DEEPPERM_TRITON"] = triton
            call = partial(both_ways, method, scores, weights, 1.0)
            torch.testing.assert_close(call(), both_ways(plain_loop, scores, weights, 1.0), atol=1e-4, rtol=1e-3)
            times.append(best_seconds(call))
        row(f"{batch} × {n}", *map(ms, times), *(f"{other / times[0]:.1f}×" for other in times[2:]))
