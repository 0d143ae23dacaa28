"""Parts that are trained end to end, through the Sinkhorn layer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from deepperm.assignment import sinkhorn
from deepperm.assignment.products import inner_products
from deepperm.errors import UserError
from deepperm.parts.descriptors import Descriptors
from deepperm.parts.evidence import PartScores, extents

ITERATIONS = 10
SCALE = 28.0  # the response of a part of unit length to a typical descriptor in its direction
START = 0.2  # the length of a discovered part
SHARP, BROAD = 0.5, 8.0
FEWEST_REGIONS = 32  # that a training step leaves an image


def assign_softly(responses: Tensor, parts: int, temperature: float, spread: Tensor) -> Tensor:
    """Share out the regions among the `parts` of each class. A part takes one region in all, and none serves more.

    Args:
        responses: (images, classes · parts, regions), which is also the result's shape.
        spread: the unit of the `temperature`. It broadcasts to (images, classes, parts, regions).
    """
    scores = responses.unflatten(1, (-1, parts)) / spread.clamp(min=1e-9)
    return sinkhorn(scores, temperature, ITERATIONS, check=False).flatten(1, 2)


class PartNetwork(nn.Module):
    """A class's score is the mean of its own parts' responses to the regions that Sinkhorn assigns them, and a bias.

    Part k belongs to class k // parts. It starts in the direction of its `discovered` model.

    Args:
        temperature: in standard deviations of a class's responses in the image. Left out, `suit` chooses it.
        region_share: a training step sees this share of the regions, so that no part relies on one.
        label_smoothing: the share of each label that is spread over all classes.
        baseline_weight: the task adds the full image's scores, times this.
    """

    discovered: Tensor
    mean: Tensor
    votes: Tensor

    def __init__(
        self,
        classes: int,
        parts: int,
        depth: int,
        temperature: float | None = None,
        region_share: float = 0.25,
        label_smoothing: float = 0.05,
        baseline_weight: float = 2.0,
    ) -> None:
        super().__init__()
        if not 0 < region_share <= 1 or (temperature is not None and temperature <= 0):
            raise UserError(
                f"region_share must be in (0, 1] and temperature above 0, not {region_share}, {temperature}"
            )
        self.parts = parts
        self.is_temperature_given = temperature is not None
        self.temperature = temperature or SHARP
        self.region_share = region_share
        self.label_smoothing = label_smoothing
        self.baseline_weight = baseline_weight
        self.register_buffer("discovered", torch.zeros(classes * parts, depth))
        self.register_buffer("mean", torch.zeros(depth))
        self.register_buffer("votes", torch.eye(classes).repeat_interleave(parts, 1) / parts, persistent=False)
        self.adjustment = nn.Parameter(torch.zeros(classes * parts, depth))
        self.bias = nn.Parameter(torch.zeros(classes))

    def suit(self, is_spread_out: bool) -> None:
        """Parts are broad if what tells the classes apart is spread over the image, as in scenes. Otherwise sharp."""
        if not self.is_temperature_given:
            self.temperature = BROAD if is_spread_out else SHARP

    def respond(self, descriptors: Tensor) -> Tensor:
        """From unit vectors (images, regions, depth) to responses (images, classes · parts, regions)."""
        typical_length = (1 - self.mean.square().sum()).clamp(min=1e-6).sqrt()
        models = (START * normalize(self.discovered) + self.adjustment) * (SCALE / typical_length)
        return inner_products(descriptors - self.mean, models).mT

    def assign(self, responses: Tensor) -> Tensor:
        """The share that each part takes of each region, shaped like `responses`."""
        spread = responses.detach().std(2, correction=0).unflatten(1, (-1, self.parts)).mean(2)
        return assign_softly(responses, self.parts, self.temperature, spread[:, :, None, None])

    def loss(self, descriptors: Tensor, shares: Tensor) -> Tensor:
        """Cross-entropy against each image's `shares` (images, classes)."""
        regions = descriptors.shape[1]
        count = max(round(self.region_share * regions), FEWEST_REGIONS, self.parts)
        responses = self.respond(descriptors[:, torch.randperm(regions, device=descriptors.device)[:count]])
        scores = self._scores(self.assign(responses) * responses)
        return cross_entropy(scores, shares, label_smoothing=self.label_smoothing)

    @torch.no_grad()
    def forward(self, image: Descriptors) -> PartScores:
        responses = self.respond(image.descriptors[None])
        finds = self.assign(responses) * responses
        boxes = extents(responses[0], image.boxes)
        return PartScores(self._scores(finds)[0], self.votes, finds[0], responses[0].amax(1), boxes)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.temperature, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.temperature = state.item()

    def _scores(self, finds: Tensor) -> Tensor:
        return finds.sum(2).unflatten(1, (-1, self.parts)).mean(2) + self.bias
