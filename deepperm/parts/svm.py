"""A linear SVM for each class against the rest, solved on the Gram matrix."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from sklearn.svm import SVC
from torch import Tensor

from deepperm.errors import UserError
from deepperm.metrics.summaries import mean_average_precision
from deepperm.progress import progress

MAX_IMAGES = 50_000  # their Gram matrix takes 10 GB


def require_gram_fits(images: int) -> None:
    if images > MAX_IMAGES:
        raise UserError(f"parts take at most {MAX_IMAGES:,} training images, not {images:,}")


def fit_svm(gram: Tensor, targets: Tensor, costs: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Dual weights (classes, training) and biases (classes,).

    `gram` is (images, training) and `targets` (images, classes). Images past the training ones are
    for validation: C is the first of `costs` with the best mAP on them.
    """
    training = gram.shape[1]
    kernel = gram.double().cpu().contiguous().numpy()
    labels = targets.cpu().numpy()

    def solve(cost: float, positive: np.ndarray) -> np.ndarray:
        dual = np.zeros(training + 1)
        if positive.all():
            dual[-1] = 1
        else:
            machine = SVC(C=cost, kernel="precomputed").fit(kernel[:training], positive)
            dual[machine.support_] = machine.dual_coef_[0]
            dual[-1] = machine.intercept_[0]
        return dual

    def quality(duals: np.ndarray) -> float:
        return mean_average_precision(torch.from_numpy(kernel[training:] @ duals[:, :-1].T), targets[training:].cpu())

    tried = costs if len(kernel) > training else costs[:1]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        jobs = [pool.submit(solve, cost, positive) for cost in tried for positive in labels[:training].T]
        duals = np.stack([job.result() for job in progress(jobs, "Fitting SVMs")])
    best = torch.from_numpy(max(np.split(duals, len(tried)), key=quality)).to(gram)
    return best[:, :-1], best[:, -1]
