"""Sinkhorn on a CUDA device, beside the plain loop, its compiled forms and POT."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.sinkhorn import Empty, both_ways, plain_loop, pot, to_tolerance
from benchmarks.timing import best_seconds, heading, ms, row
from deepperm import sinkhorn

COMPILED = [(32, 8), (4096, 9), (256, 32), (256, 64)]  # each takes half a minute to compile
SHAPES = [(1, 4), *COMPILED, (99, 25), (64, 128), (3, 333), (64, 512), (1, 1024), (64, 1024)]


def with_graphs(call: Callable[[], object]) -> object:
    torch.compiler.cudagraph_mark_step_begin()
    return call()


def fixed_count() -> None:
    title = f"Forward and backward on {torch.cuda.get_device_name()}, 20 iterations: milliseconds"
    peers = "POT", "loop", "compiled loop", "with CUDA graphs"
    heading(title, "batch × n", "deepperm", "`check=False`", *peers, "ratio to eager", "ratio to compiled")
    for batch, n in SHAPES:
        scores, weights = (torch.randn(batch, n, n, device="cuda", requires_grad=own) for own in (True, False))
        methods = [sinkhorn, partial(sinkhorn, check=False), partial(pot, "scaling"), plain_loop]
        if (batch, n) in COMPILED:
            torch.compiler.reset()
            methods += [torch.compile(plain_loop, dynamic=False, mode=mode) for mode in (None, "reduce-overhead")]
        times, expected = [], both_ways(plain_loop, scores, weights, 1.0)
        for method in methods:
            call = partial(with_graphs, partial(both_ways, method, scores, weights, 1.0))
            for _ in range(3):  # CUDA graphs are recorded on the second call
                torch.testing.assert_close(call(), expected, atol=1e-4, rtol=1e-3)
            times.append(best_seconds(call))
        cells = [*map(ms, times), "", ""][:6]
        ratios = (f"{min(peer) / times[1]:.1f}×" if peer else "" for peer in (times[2:4], times[4:]))
        row(f"{batch} × {n}", *cells, *ratios)
    floor = best_seconds(partial(both_ways, Empty.apply, scores, weights, 1.0))
    print(f"\nAn empty `autograd.Function` takes {ms(floor)} ms.")


def main() -> None:
    if not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    torch.manual_seed(0)
    fixed_count()
    to_tolerance("cuda")
