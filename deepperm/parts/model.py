"""All classes' parts, and the classifier on their responses."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from deepperm.assignment.products import inner_products
from deepperm.errors import UserError
from deepperm.parts.descriptors import Descriptors
from deepperm.parts.encodings import ENCODINGS, WEIGHTED, Code, Summary, summarise
from deepperm.parts.evidence import PartScores
from deepperm.parts.network import assign_softly
from deepperm.parts.svm import fit_svm, require_gram_fits
from deepperm.progress import progress


class PartModel(nn.Module):
    """`parts` LDA models for each class, over descriptors of `depth` numbers. Part k belongs to class k // parts.

    Args:
        encoding: any of bop, sbop, cop, pcop, wcop, ncop and whole, joined by "+". Or "refined",
            for the linear classifier that `loss` trains.
        components: that PCoP keeps.
        costs: the SVM's C, or several for validation to choose from.
        temperature: of the Sinkhorn layer in `soft_finds`, in standard deviations of a part's responses.
    """

    discovered: Tensor
    mean: Tensor
    bias: Tensor
    baseline_weight = 0.0

    def __init__(
        self,
        classes: int,
        parts: int,
        depth: int,
        encoding: str = "ncop+whole",
        components: int = 512,
        costs: Sequence[float] = (1.0,),
        temperature: float = 0.5,
    ) -> None:
        super().__init__()
        kinds = [] if encoding == "refined" else encoding.lower().split("+")
        if not set(kinds) <= set(ENCODINGS):
            raise UserError(
                f"encoding must be refined, or some of {', '.join(ENCODINGS)} joined by +, not {encoding!r}"
            )
        if not costs or min(costs) <= 0 or components < 1:
            raise UserError(f"costs and components must be positive, not {costs} and {components}")
        self.parts = parts
        self.costs = costs
        self.temperature = temperature
        self.codes = nn.ModuleList(Code(kind, classes, classes * parts, depth, components) for kind in kinds)
        self.register_buffer("discovered", torch.zeros(classes * parts, depth))
        self.register_buffer("mean", torch.zeros(depth))
        self.register_buffer("bias", torch.zeros(classes))
        self.adjustment = nn.Parameter(torch.zeros(classes * parts, depth))
        self.linear = nn.Linear(classes * parts, classes)
        with torch.no_grad():  # each class starts by trusting its own parts
            self.linear.weight.copy_(torch.eye(classes).repeat_interleave(parts, 1) / parts)
            self.linear.bias.zero_()

    def models(self) -> Tensor:
        """The parts (classes · parts, depth), with what refinement has added to them."""
        return self.discovered + self.adjustment * self.discovered.square().mean().sqrt()

    def respond(self, image: Descriptors, models: Tensor) -> Tensor:
        return inner_products(models, image.descriptors - self.mean)

    def soft_finds(self, descriptors: Tensor) -> Tensor:
        """Each part's responses (images, classes · parts, regions), weighted by a soft assignment to the regions."""
        responses = self.models() @ (descriptors - self.mean).mT
        spread = responses.detach().std(2, correction=0).mean(1)[:, None, None, None]
        plan = assign_softly(responses, self.parts, self.temperature, spread)
        return plan * responses / self.discovered.norm(dim=1).mean().sqrt()

    def loss(self, descriptors: Tensor, shares: Tensor) -> Tensor:
        """It refines the parts, together with `linear`."""
        return cross_entropy(self.linear(self.soft_finds(descriptors).sum(2)), shares)

    @torch.no_grad()
    def forward(self, image: Descriptors) -> PartScores:
        """An encoding has no term for each region, so all that a part adds is put down to its best one."""
        models = self.models()
        responses = self.respond(image, models)
        summary = summarise(responses, image.boxes)
        peaks = summary.scores[:, 0], image.boxes[summary.best]
        if not self.codes:
            finds = self.soft_finds(image.descriptors[None])[0]
            return PartScores(self.linear(finds.sum(1)), self.linear.weight, finds, *peaks)
        evidence = models.new_zeros(len(self.bias), len(models))
        bias = self.bias
        for code in self._codes:
            shares = code(self._blocks(code.kind, image, summary, models)) / len(self.codes)
            if code.kind == "whole":
                bias = bias + shares[:, 0]
            else:
                evidence = evidence + shares
        best_regions = torch.zeros_like(responses).scatter_(1, summary.best[:, None], 1.0)
        return PartScores(evidence.sum(1) + bias, evidence, best_regions, *peaks)

    @torch.no_grad()
    def fit_classifier(
        self,
        images: Callable[[int], Descriptors],
        summaries: Summary,
        targets: Tensor,
        training: int,
        models: Callable[[int, slice], Tensor] | None = None,
    ) -> None:
        """Fit the SVM. Images past the first `training` are for validation.

        Args:
            images: gives an image by its number, on any device. They needn't fit in memory together.
            summaries: of all images, from `stack_summaries`.
            models: gives some parts' models for an image, if they aren't the same for all.
        """
        count = len(summaries.best)
        shared = self.models()
        require_gram_fits(count)

        def read(code: Code, parts: slice) -> Tensor:
            blocks = code.mean.new_empty(count, *code.mean[parts].shape)
            for image in progress(range(count), f"Encoding images as {code.kind}"):
                image_models = models(image, parts) if models and code.kind in WEIGHTED else shared[parts]
                summary = Summary(summaries.scores[image, parts], summaries.best[image, parts])
                blocks[image] = self._blocks(code.kind, images(image), summary, image_models)
            return blocks

        if fits := [code.fit(partial(read, code), count, training) for code in self._codes]:
            dual, bias = fit_svm(torch.stack([gram for gram, _ in fits]).mean(0), targets, self.costs)
            self.bias.copy_(bias)
            for _, take in fits:
                take(dual)

    @property
    def _codes(self) -> list[Code]:
        return [code for code in self.codes if isinstance(code, Code)]

    def _blocks(self, kind: str, image: Descriptors, summary: Summary, models: Tensor) -> Tensor:
        if kind == "whole":
            return image.whole[None]
        if kind in WEIGHTED:
            image = image.to(self.mean.device)
            return inner_products(self.respond(image, models).relu_(), (image.descriptors - self.mean).T)
        if "bop" in kind:
            return summary.scores[:, : 2 if kind == "bop" else 6]
        return image.descriptors.index_select(0, summary.best.to(image.descriptors.device))
