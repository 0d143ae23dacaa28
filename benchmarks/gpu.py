"""Sinkhorn on a CUDA device, beside the plain loop, its compiled forms and POT."""

from functools import partial

import torch
from torch import Tensor

from benchmarks.sinkhorn import Method, both_ways, plain_loop, pot, to_tolerance
from benchmarks.timing import best_seconds, heading, ms, row
from deepperm import sinkhorn

COMPILED = [(32, 8), (4096, 9), (256, 32), (256, 64)]  # each takes half a minute to compile
SHAPES = [(1, 4), *COMPILED, (99, 25), (64, 128), (3, 333), (64, 512), (1, 1024), (64, 1024)]


def step(method: Method, scores: Tensor, weights: Tensor) -> list[Tensor]:
    torch.compiler.cudagraph_mark_step_begin()
    return both_ways(method, scores, weights, 1.0)


def fixed_count() -> None:
    title = f"Forward and backward on {torch.cuda.get_device_name()}, 20 iterations: milliseconds"
    methods = "deepperm", "with `check`", "POT", "loop", "compiled loop", "with CUDA graphs"
    heading(title, "batch × n", "threads", *methods, "ratio to eager", "ratio to compiled")
    for batch, n in SHAPES:
        scores, weights = (torch.randn(batch, n, n, device="cuda", requires_grad=own) for own in (True, False))
        functions = [partial(sinkhorn, check=False), sinkhorn, partial(pot, "scaling"), plain_loop]
        if (batch, n) in COMPILED:
            torch.compiler.reset()
            functions += [torch.compile(plain_loop, dynamic=False, mode=mode) for mode in (None, "reduce-overhead")]
        calls = [partial(step, function, scores, weights) for function in functions]
        expected = both_ways(plain_loop, scores, weights, 1.0)
        for call in calls * 3:  # CUDA graphs are recorded on the second call
            torch.testing.assert_close(call(), expected, atol=1e-4, rtol=1e-3)
        # Autograd hands a backward pass to a second thread. A training step pays for that once, not for each layer.
        for threads in (1, 2) if n <= 64 else (2,):
            with torch.autograd.set_multithreading_enabled(threads == 2):
                times = list(map(best_seconds, calls))
            ratios = (f"{min(peers) / times[0]:.1f}×" if peers else "" for peers in (times[2:4], times[4:]))
            row(f"{batch} × {n}", threads, *[*map(ms, times), "", ""][:6], *ratios)


def main() -> None:
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    torch.manual_seed(0)
    fixed_count()
    to_tolerance("cuda")
