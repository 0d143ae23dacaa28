"""A linear SVM for each class against the rest, solved on the Gram matrix."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC
from torch import Tensor


def fit_svm(gram: Tensor, targets: Tensor, costs: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Dual weights (classes, training) and biases (classes,).

    `gram` is (images, training) and `targets` (images, classes). Images past the training ones are
    for validation: C is the first of `costs` with the best mAP on them.
    """
    training = gram.shape[1]
    kernel, labels = gram.double().cpu().contiguous().numpy(), targets.cpu().numpy()

    def solve(cost: float, positive: np.ndarray) -> np.ndarray:
        dual = np.zeros(training + 1)
        if positive.all():
            dual[-1] = 1
        else:
            machine = SVC(C=cost, kernel="precomputed").fit(kernel[:training], positive)
            dual[machine.support_], dual[-1] = machine.dual_coef_[0], machine.intercept_[0]
        return dual

    def quality(duals: np.ndarray) -> float:
        return mean_average_precision(kernel[training:] @ duals[:, :-1].T, labels[training:])

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        tried = costs if len(kernel) > training else costs[:1]
        fits = [np.stack(list(pool.map(solve, [cost] * labels.shape[1], labels[:training].T))) for cost in tried]
    best = torch.from_numpy(max(fits, key=quality)).to(gram)
    return best[:, :-1], best[:, -1]


def mean_average_precision(scores: np.ndarray, targets: np.ndarray) -> float:
    """The mAP of `scores` (images, classes), over the classes that occur in `targets`. It is 0 without images."""
    present = np.flatnonzero(targets.any(0))
    total = sum(average_precision_score(targets[:, label], scores[:, label]) for label in present)
    return total / max(len(present), 1)
