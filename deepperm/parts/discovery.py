"""From one class's region descriptors to its parts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from deepperm.assignment import ISA, PartProblem, Solver
from deepperm.assignment.products import inner_products
from deepperm.errors import UserError
from deepperm.parts.lda import Whitening


class ClassParts(NamedTuple):
    """What discovery finds for one class."""

    models: Tensor
    """(parts, d): a part's response to a descriptor x is models @ (x - μ)."""
    held_out: Tensor
    """(images, parts, d): the models as they would be without each of the class's images."""
    objectives: Tensor
    residuals: Tensor


@dataclass(frozen=True)
class Discovery:
    """Initialises parts by clustering, matches them to regions with `solver`, and fits their LDA models.

    Args:
        parts: P, the parts of each class.
        capacity: κ, the regions that a part takes in each image.
        absence: the share of the class's images, those where it matches worst, in which a part counts as absent.
        ridge: added to the covariance, as a multiple of its mean variance.
        centre: subtract μ from the descriptors, so that B = 0. Otherwise IPFP and GFB are drawn to regions
            that merely resemble the mean, and GFB's step is tiny. The other solvers don't change.
        clusters: k-means candidates for each part.
        overlap: the cosine above which a candidate counts as a repeat of a better one. The paper keeps repeats.
        sharpness: of the softmax that gives the first matching, per standard deviation of the responses.
        negatives: how many images of other classes the candidates are judged on.
    """

    solver: Solver = field(default_factory=ISA)
    parts: int = 100
    capacity: int = 1
    absence: float = 0.0
    ridge: float = 1.0
    centre: bool = True
    clusters: int = 3
    overlap: float = 0.6
    sharpness: float = 4.0
    negatives: int = 200

    def __post_init__(self) -> None:
        for name in "parts", "capacity", "clusters", "negatives":
            if getattr(self, name) < 1:
                raise UserError(f"{name} must be at least 1, not {getattr(self, name)}")
        if not 0 <= self.absence < 1 or self.ridge < 0:
            raise UserError(f"absence must be in [0, 1) and ridge at least 0, not {self.absence} and {self.ridge}")

    def __call__(self, positives: Tensor, negatives: Tensor, whitening: Whitening, seed: int = 0) -> ClassParts:
        """Learn from the descriptors (images, regions, d) of the class's images and of some others."""
        origin = whitening.mean * self.centre
        mean = (whitening.mean - origin) @ whitening.matrix
        problem = PartProblem(inner_products(positives - origin, whitening.matrix), mean, self.capacity)
        solution = self.solver(problem, self.initialise(problem, negatives, whitening, seed))
        sums, masses = solution.matching @ problem.descriptors, solution.matching.sum(2, keepdim=True)
        if absent := int(self.absence * len(sums)):
            centred = sums - masses * mean
            weakest = (centred * centred.sum(0)).sum(2, keepdim=True).argsort(0)[:absent]
            present = torch.ones_like(masses).scatter_(0, weakest, 0.0)
            sums, masses = sums * present, masses * present
        centroids, others = sums.sum(0) / masses.sum(0), masses.sum(0) - masses
        held_out = ((sums.sum(0) - sums) / others).where(others > 1e-3, centroids)
        return ClassParts(
            (centroids - mean) @ whitening.matrix,
            (held_out - mean) @ whitening.matrix,
            torch.tensor(solution.objectives),
            torch.tensor([solution.row_residual, solution.column_residual]),
        )

    def initialise(self, problem: PartProblem, negatives: Tensor, whitening: Whitening, seed: int = 0) -> Tensor:
        """The first matching: a softmax of the responses of the clusters that best single out the class."""
        images, regions, _ = problem.descriptors.shape
        problem.check(torch.empty(images, self.parts, regions, device="meta"))
        count = min(self.parts * self.clusters, images * regions)
        drawn = torch.randperm(images * regions, generator=torch.Generator().manual_seed(seed))[: 20 * count]
        sample = problem.descriptors.flatten(0, 1)[drawn].cpu().numpy()
        centres = KMeans(count, init="random", n_init=1, max_iter=10, random_state=seed).fit(sample).cluster_centers_
        models = torch.from_numpy(centres).to(problem.mean) - problem.mean
        responses, raw = problem.respond(models), models @ whitening.matrix
        own = responses.amax(2).mean(0) - models @ problem.mean
        other = torch.stack([inner_products(raw, image.float()).amax(1) for image in negatives]).mean(0)
        other -= raw @ whitening.mean
        # Responses can be negative. The floor keeps such a candidate's ratio large and its sign right.
        ratios = own / other.clamp(min=0.05 * own.abs().mean().item() + 1e-12)
        responses = responses[:, self._distinct(models, ratios.argsort(descending=True).tolist())]
        spread = responses.std(2, correction=0, keepdim=True).mean(0).clamp(min=1e-12)
        return self.capacity * (responses * (self.sharpness / spread)).softmax(2)

    def _distinct(self, models: Tensor, ranked: list[int]) -> list[int]:
        """The best candidates, with those that repeat a better one moved to the back."""
        directions = torch.nn.functional.normalize(models)
        alike = (directions @ directions.T > self.overlap).cpu().numpy()
        kept: list[int] = []
        repeats: list[int] = []
        for candidate in ranked:
            (repeats if alike[candidate, kept].any() else kept).append(candidate)
        return (kept + repeats)[: self.parts]
