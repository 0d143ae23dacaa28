"""What the tests of Sinkhorn's paths share."""

import torch

from deepperm.assignment import annealing, fixed_point, soft


def go_without_kernels(monkeypatch):
    for module in soft, fixed_point, annealing:
        monkeypatch.setattr(module, "kernels_for", lambda scores: None)


def with_gradient(function, scores, weights):
    scores = scores.clone().requires_grad_()
    result = function(scores)
    return result.detach().double(), torch.autograd.grad(result, scores, weights.to(result.dtype))[0].double()
