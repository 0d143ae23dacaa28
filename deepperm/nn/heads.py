"""Heads that score the items of a sequence against its positions."""

import torch
from torch import Tensor, nn

from deepperm.errors import UserError

CONCAT_WEIGHTS = 2**29  # 8 GiB with their gradients and Adam's state


class Head(nn.Module):
    """`embed` works on each image once, and `forward` on every sequence that the image is in.

    `embed` maps features (images, width) to (images, ...). `forward` maps the embeddings
    (sequences, length, ...) to scores (sequences, attributes, length, length).
    """

    scores_images = False
    """Whether `image_scores` and `compare` work, which they do if items don't see each other."""
    any_length = False
    """Whether `forward` takes sequences of other lengths than `length`."""

    def __init__(self, width: int, length: int, attributes: int) -> None:
        super().__init__()
        self.length, self.attributes = length, attributes
        self.norm = nn.BatchNorm1d(width, affine=False)

    def embed(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def image_scores(self, embeddings: Tensor) -> Tensor:
        """How much of each attribute each image has: (images, attributes)."""
        raise NotImplementedError

    def compare(self, first: Tensor, second: Tensor) -> Tensor:
        """Log-probabilities (pairs, attributes, 3) that the first has less, as much, or more."""
        raise NotImplementedError


class ConcatHead(Head):
    """DeepPermNet's head: a layer on each item, then two on their concatenation."""

    def __init__(
        self, width: int, length: int, attributes: int = 1, item: int = 512, hidden: int = 4096, dropout: float = 0.5
    ) -> None:
        super().__init__(width, length, attributes)
        weights = (width + 1) * item + (length * item + 1) * hidden + (hidden + 1) * attributes * length**2
        if weights > CONCAT_WEIGHTS:
            raise UserError(
                f"model/head=concat would have {weights // 10**6:,} million weights to order {length} items: "
                "use model/head=attention, or a smaller model.head.hidden"
            )
        self.item = nn.Sequential(nn.Linear(width, item), nn.ReLU(), nn.Dropout(dropout))
        self.joint = nn.Sequential(
            nn.Linear(length * item, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, attributes * length**2)
        )

    def embed(self, features: Tensor) -> Tensor:
        return self.item(self.norm(features))

    def forward(self, items: Tensor) -> Tensor:
        return self.joint(items.flatten(1)).view(-1, self.attributes, self.length, self.length)


class PositionHead(Head):
    """Scores each item against the positions, so that shuffling the items shuffles the rows.

    Args:
        layers: of attention across the items. With none, an image's score is its expected position.
        hidden: the width of those layers.
    """

    def __init__(
        self, width: int, length: int, attributes: int = 1, layers: int = 0, hidden: int = 128, heads: int = 4
    ) -> None:
        super().__init__(width, length, attributes)
        self.scores_images = layers == 0
        positions = nn.Linear(hidden if layers else width, attributes * length, bias=False)
        nn.init.zeros_(positions.weight)
        self.item = nn.Linear(width, hidden) if layers else positions
        blocks = [_Attention(hidden, heads) for _ in range(layers)]
        self.joint = nn.Sequential(*blocks, nn.LayerNorm(hidden), positions) if layers else nn.Identity()

    def embed(self, features: Tensor) -> Tensor:
        return self.item(self.norm(features))

    def forward(self, items: Tensor) -> Tensor:
        return self.joint(items).unflatten(2, (self.attributes, self.length)).transpose(1, 2)

    def image_scores(self, embeddings: Tensor) -> Tensor:
        # float64 keeps confident images from tying
        beliefs = self._beliefs(embeddings.cpu().double()).exp()
        return beliefs @ torch.linspace(0, 1, self.length, dtype=torch.float64)

    def compare(self, first: Tensor, second: Tensor) -> Tensor:
        joint = self._beliefs(first.float())[..., :, None] + self._beliefs(second.float())[..., None, :]
        positions = torch.arange(self.length, device=joint.device)
        outcomes = (positions[:, None] - positions).sign()
        return torch.stack([joint.where(outcomes == k, -torch.inf).logsumexp((2, 3)) for k in (-1, 0, 1)], 2)

    def _beliefs(self, embeddings: Tensor) -> Tensor:
        return embeddings.unflatten(1, (self.attributes, self.length)).log_softmax(2)


class ScoreHead(Head):
    """One score an image, times evenly spaced positions: the best assignment sorts, at any length.

    Args:
        codes: with none, the score is linear in the features. Otherwise each cell chooses softly among so many
            learned values, and the score is their weighted sum. That suits symbols, whose values are exact.
        cells: that the backbone's grid has, for `codes`.
    """

    scores_images = any_length = True

    def __init__(self, width: int, length: int, attributes: int = 1, codes: int = 0, cells: int = 1) -> None:
        super().__init__(width, length, attributes)
        if cells < 1 or width % cells:
            raise UserError(f"cells={cells} doesn't divide the backbone's {width} features")
        self.item = _Codebook(width, attributes, codes, cells) if codes else nn.Linear(width, attributes, bias=False)

    def embed(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # 16 bits would tie close images
            return self.item(self.norm(features.float()))

    def forward(self, items: Tensor) -> Tensor:
        length = items.shape[1]
        return items.mT[..., None] * (torch.arange(length, device=items.device) - (length - 1) / 2)

    def image_scores(self, embeddings: Tensor) -> Tensor:
        return embeddings.cpu().double()

    def compare(self, first: Tensor, second: Tensor) -> Tensor:
        return ((first - second)[..., None] * torch.arange(-1, 2, device=first.device)).log_softmax(2)


class _Codebook(nn.Module):
    def __init__(self, width: int, attributes: int, codes: int, cells: int) -> None:
        super().__init__()
        self.choose = nn.Linear(width // cells, codes)
        self.values = nn.Parameter(torch.randn(codes, attributes))
        self.weights = nn.Parameter(torch.ones(cells, attributes))

    def forward(self, features: Tensor) -> Tensor:
        choices = self.choose(features.unflatten(1, (-1, len(self.weights))).mT).softmax(2)
        return (choices @ self.values * self.weights).sum(1)


class _Attention(nn.Module):
    """A pre-norm transformer block. On a few items, plain products beat the fused attention kernels."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise UserError(f"hidden must be a multiple of heads, unlike {width} and {heads}")
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, items: Tensor) -> Tensor:
        queries, keys, values = self.project(items).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (queries @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1)
        items = items + self.merge((weights @ values).transpose(1, 2).flatten(2))
        return items + self.mlp(items)
