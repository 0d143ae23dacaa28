"""From one class's region descriptors to its parts.

A part is something that recurs in the images of a class. Its model is a linear classifier on descriptors, whose output
for a region is called the response. A matching (images, parts, regions) says which regions each part takes in each
image. μ is the mean descriptor over all classes.
"""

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
    """The solver's objective at the start and after each step."""
    residuals: Tensor
    """(2,): by how much the matching's rows and its columns miss their constraints."""


@dataclass(frozen=True)
class Discovery:
    """Initialises parts by clustering, matches them to regions with `solver`, and fits their LDA models.

    Args:
        parts: P, the parts of each class.
        capacity: κ, the regions that a part takes in each image.
        absence: the share of the class's images, those where it matches worst, in which a part counts as absent.
        ridge: added to the covariance, as a multiple of its mean variance.
        centre: subtract μ from the descriptors, so that the linear term B of `PartProblem` is 0. Otherwise the solvers
            IPFP and GFB are drawn to regions that merely resemble the mean, and GFB's step is tiny. The other solvers
            don't change.
        clusters: how many k-means clusters to find for each part. They are the candidates that parts start from.
        overlap: the cosine above which a candidate counts as a repeat of a better one. The paper keeps repeats.
        sharpness: of the softmax that gives the first matching, per standard deviation of the responses.
        negatives: how many images of other classes the candidates are judged on.
        samples: how many of the class's regions k-means gets for each cluster. With None, all.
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
    samples: int | None = 20

    def __post_init__(self) -> None:
        for name in "parts", "capacity", "clusters", "negatives":
            if getattr(self, name) < 1:
                raise UserError(f"{name} must be at least 1, not {getattr(self, name)}")
        if not 0 <= self.absence < 1 or self.ridge < 0:
            raise UserError(f"absence must be in [0, 1) and ridge at least 0, not {self.absence} and {self.ridge}")

    def __call__(self, positives: Tensor, negatives: Tensor, whitening: Whitening, seed: int = 0) -> ClassParts:
        """Learn from the descriptors (images, regions, d) of the class's images, `positives`, and of other images."""
        origin = whitening.mean if self.centre else torch.zeros_like(whitening.mean)
        whitened = inner_products(positives - origin, whitening.matrix)
        whitened_mean = (whitening.mean - origin) @ whitening.matrix
        problem = PartProblem(whitened, whitened_mean, self.capacity)
        start = self.initialise(problem, negatives, whitening, seed)
        solution = self.solver(problem, start)

        # For each image and part: the sum of the descriptors that it has taken, and how many those are.
        sums = solution.matching @ problem.descriptors
        masses = solution.matching.sum(2, keepdim=True)
        if absent_images := int(self.absence * len(positives)):
            present = _presence(sums - masses * whitened_mean, absent_images)
            sums = sums * present
            masses = masses * present
        centroids = sums.sum(0) / masses.sum(0)
        held_out_sums = sums.sum(0) - sums
        held_out_masses = masses.sum(0) - masses
        held_out_centroids = torch.where(held_out_masses > 1e-3, held_out_sums / held_out_masses, centroids)
        return ClassParts(
            models=(centroids - whitened_mean) @ whitening.matrix,
            held_out=(held_out_centroids - whitened_mean) @ whitening.matrix,
            objectives=torch.tensor(solution.objectives),
            residuals=torch.tensor([solution.row_residual, solution.column_residual]),
        )

    def initialise(self, problem: PartProblem, negatives: Tensor, whitening: Whitening, seed: int = 0) -> Tensor:
        """The first matching: a softmax of the responses of the clusters that best single out the class."""
        images, regions, _ = problem.descriptors.shape
        problem.check(torch.empty(images, self.parts, regions, device="meta"))
        candidates = self._cluster_centres(problem, seed) - problem.mean
        responses = problem.respond(candidates)
        on_positives = responses.amax(2).mean(0) - candidates @ problem.mean
        on_negatives = _mean_best_responses(candidates @ whitening.matrix, negatives, whitening.mean)
        # Responses can be negative. The floor keeps such a candidate's ratio large and its sign right.
        floor = 0.05 * on_positives.abs().mean().item() + 1e-12
        ratios = on_positives / on_negatives.clamp(min=floor)
        best_first = ratios.argsort(descending=True).tolist()
        responses = responses[:, self._best_distinct(candidates, best_first)]
        spread = responses.std(2, correction=0, keepdim=True).mean(0).clamp(min=1e-12)
        return self.capacity * (responses * (self.sharpness / spread)).softmax(2)

    def _cluster_centres(self, problem: PartProblem, seed: int) -> Tensor:
        """The k-means centres (candidates, d) of a sample of the class's regions."""
        descriptors = problem.descriptors.flatten(0, 1)
        count = min(self.parts * self.clusters, len(descriptors))
        shuffled = torch.randperm(len(descriptors), generator=torch.Generator().manual_seed(seed))
        sample = descriptors[shuffled[: self.samples * count]] if self.samples else descriptors
        kmeans = KMeans(count, init="random", n_init=1, max_iter=10, random_state=seed)
        kmeans.fit(sample.cpu().numpy())
        return torch.from_numpy(kmeans.cluster_centers_).to(problem.mean)

    def _best_distinct(self, candidates: Tensor, best_first: list[int]) -> list[int]:
        """The index of a candidate for each part. One that repeats a better one is taken only if the others run out."""
        directions = torch.nn.functional.normalize(candidates)
        alike = (directions @ directions.T > self.overlap).cpu().numpy()
        distinct: list[int] = []
        repeats: list[int] = []
        for candidate in best_first:
            if alike[candidate, distinct].any():
                repeats.append(candidate)
            else:
                distinct.append(candidate)
        return (distinct + repeats)[: self.parts]


def _presence(centred_sums: Tensor, absent_images: int) -> Tensor:
    """(images, parts, 1): 0 in the `absent_images` images where a part matches worst, and 1 in the others.

    Args:
        centred_sums: (images, parts, d): the sum of the part's descriptors in the image, each less the mean.
    """
    agreement = (centred_sums * centred_sums.sum(0)).sum(2, keepdim=True)
    weakest = agreement.argsort(0)[:absent_images]
    return torch.ones_like(agreement).scatter_(0, weakest, 0.0)


def _mean_best_responses(models: Tensor, images: Tensor, mean: Tensor) -> Tensor:
    """Each model's best response in an image, averaged over `images` of unwhitened descriptors (images, regions, d)."""
    best_products = torch.stack([inner_products(models, descriptors.float()).amax(1) for descriptors in images])
    return best_products.mean(0) - models @ mean
