"""`linear_assignment`, checks included, beside a SciPy loop and bare lapx."""

from functools import partial

import lap
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from benchmarks.timing import best_seconds, heading, ms, row
from deepperm import linear_assignment


def scipy_loop(scores: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.stack([linear_sum_assignment(item, maximize=True)[1] for item in scores.numpy()]))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(2)
    heading(
        "Linear assignment: milliseconds", "shape", "deepperm", "SciPy loop", "bare lapx", "SciPy / ours", "ours / lapx"
    )
    for shape in (256, 9, 9), (4096, 8, 8), (256, 32, 32), (16, 200, 200), (7, 50, 333), (80, 100, 1000):
        scores = torch.randn(shape)
        torch.testing.assert_close(
            *(scores.gather(2, f(scores)[..., None]).sum((1, 2)) for f in (linear_assignment, scipy_loop))
        )
        bare = partial(lap.lapjvh_batch, (-scores).numpy(), extend_cost=True, return_cost=False, n_threads=2)
        own, scipy = (best_seconds(partial(solve, scores)) for solve in (linear_assignment, scipy_loop))
        lapx = min(best_seconds(partial(bare, output=form)) for form in ("indices", "pairs"))
        row("×".join(map(str, shape)), ms(own), ms(scipy), ms(lapx), f"{scipy / own:.1f}×", f"{own / lapx:.2f}×")
