"""Solvers for `PartProblem`. Each is called with the problem and a matching to start from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepperm.assignment.quadratic import PartProblem, Solution
from deepperm.assignment.simplex import project_simplex_
from deepperm.assignment.soft import sinkhorn


def _begin(problem: PartProblem, start: Tensor) -> tuple[Tensor, list[float]]:
    problem.check(start)
    centroids = problem.centroids(start)
    return centroids, [problem.objective(centroids)]


@dataclass(frozen=True)
class Hungarian:
    """One exact assignment on the similarities of the start."""

    def __call__(self, problem: PartProblem, start: Tensor) -> Solution:
        centroids, objectives = _begin(problem, start)
        chosen, centroids = problem.assign(problem.similarity(centroids))
        return problem.hard_solution(chosen, [*objectives, problem.objective(centroids)])


@dataclass(frozen=True)
class IPFP:
    """Integer projected fixed point: exact assignments on the gradient, until one repeats.

    J is convex, so the paper's line search always takes the full step, and J never falls.
    """

    steps: int = 30

    def __call__(self, problem: PartProblem, start: Tensor) -> Solution:
        centroids, objectives = _begin(problem, start)
        previous = None
        for _ in range(max(self.steps, 1)):
            chosen, centroids = problem.assign(problem.gradient(centroids))
            objectives.append(problem.objective(centroids))
            if previous is not None and torch.equal(chosen, previous):
                break
            previous = chosen
        return problem.hard_solution(chosen, objectives)


@dataclass(frozen=True)
class ISA:
    """Iterated soft assignment: Sinkhorn on exp(β · similarity) and new part models in turn, as β grows.

    Args:
        beta: the first β, in units of one over the standard deviation of the first similarities.
        growth: the factor on β from one stage to the next.
        stages: how many values β takes. Few stages leave the matching soft.
        steps: updates of the models in each stage.
        iterations: Sinkhorn iterations in each update.
        harden: end with one exact assignment, which makes this ISA+H.
    """

    beta: float = 2.0
    growth: float = 1.5
    stages: int = 3
    steps: int = 1
    iterations: int = 30
    harden: bool = False

    def __call__(self, problem: PartProblem, start: Tensor) -> Solution:
        centroids, objectives = _begin(problem, start)
        matching, spread = start, 0.0
        for step in range(self.stages * self.steps):
            similarity = problem.similarity(centroids)
            spread = spread or similarity.std(2, correction=0).mean().item() or 1.0
            temperature = spread / (self.beta * self.growth ** (step // self.steps))
            if problem.capacity == 1:
                matching = sinkhorn(similarity, temperature, self.iterations)
            else:
                slots = sinkhorn(similarity.repeat_interleave(problem.capacity, 1), temperature, self.iterations)
                matching = problem.capacity * slots[:, :: problem.capacity]
            centroids = problem.centroids(matching)
            objectives.append(problem.objective(centroids))
        if not self.harden:
            return problem.solution(matching, objectives)
        chosen, centroids = problem.assign(problem.similarity(centroids))
        return problem.hard_solution(chosen, [*objectives, problem.objective(centroids)])


@dataclass(frozen=True)
class GFB:
    """Generalised forward-backward splitting on ρ‖M‖² - J(M), over soft matchings.

    Args:
        rho: ρ as a share of ‖A‖. The paper's GFBρ has 1e-3, and above 1 the problem is convex.
        lipschitz: the inverse step L as a share of ‖A‖. The paper has 0.1; the proof needs more than `rho`.
        steps: the most iterations.
        tolerance: stop once the matching and its two projections agree this closely.
    """

    rho: float = 0.0
    lipschitz: float = 0.1
    steps: int = 100
    tolerance: float = 1e-4

    def __call__(self, problem: PartProblem, start: Tensor) -> Solution:
        centroids, objectives = _begin(problem, start)
        step = 1 / (self.lipschitz * problem.norm() or 1.0)
        shrink = 2 * self.rho / self.lipschitz
        # The paper's two auxiliary matrices are matching + gap and matching - gap.
        matching, gap, rows = start.contiguous().clone(), torch.zeros_like(start), start.new_empty(start.shape)
        for iteration in range(1, self.steps + 1):
            columns = problem.respond(step * (2 * centroids - problem.mean)).add_(matching, alpha=1 - shrink)
            project_simplex_(torch.sub(columns, gap, out=rows), problem.capacity)
            columns.add_(gap)
            columns.sub_((columns.sum(1, keepdim=True) - 1).relu_() / columns.shape[1])
            done = iteration % 10 == 0 and all((side - matching).abs_().max() < self.tolerance for side in (rows, columns))
            torch.lerp(rows, columns, 0.5, out=matching)
            gap.add_(rows).sub_(matching)
            centroids = problem.centroids(matching)
            objectives.append(problem.objective(centroids))
            if done:
                break
        return problem.solution(matching, objectives)
