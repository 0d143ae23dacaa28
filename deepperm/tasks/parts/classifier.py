"""The task that classifies images by their parts."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from deepperm.columns import concatenate
from deepperm.data.batches import ClassBatch
from deepperm.data.images.files import ImageFiles
from deepperm.data.images.in_memory import as_images
from deepperm.errors import UserError
from deepperm.nn import Backbone
from deepperm.parts import Baseline, CellDescriber, Describer, Descriptors, Discovery, PartModel, PartNetwork
from deepperm.parts.evidence import heat_map
from deepperm.reports.parts import PartsReport
from deepperm.tasks.classes import class_marks, class_metrics, class_names, class_shares
from deepperm.tasks.parts.descriptor_cache import CachedImages, DescribedImages, DescriptorCache
from deepperm.tasks.parts.fitting import Fitting
from deepperm.tasks.processes import Processes
from deepperm.tasks.schedule import Schedule
from deepperm.tasks.task import Task
from deepperm.tasks.whole_splits import whole_splits

REASONS = 4  # parts that explain a prediction
DESCRIBER = CellDescriber()
DISCOVERY = Discovery(parts=4, capacity=6, negatives=50)
SCHEDULE = Schedule(partial(torch.optim.AdamW, lr=0.006, weight_decay=0.5))
BASELINE_COSTS = (3.0, 1.0)
BASELINE_SHARPNESS = 5  # turns an SVM's scores into logits
log = logging.getLogger(__name__)


class PartOutputs(NamedTuple):
    """All but the scores explain one class: the predicted one, unless another was asked for."""

    scores: Tensor
    """(images, classes): the greatest is the predicted class."""
    parts: Tensor
    """(images, reasons): the parts of that class that added most to its score. They count through all classes."""
    evidence: Tensor
    """(images, reasons): what each added."""
    boxes: Tensor
    """(images, reasons, 4): where each responded most, in fractions of the image."""
    other_evidence: Tensor
    """(images,): the rest of the score, from the image as a whole and any further parts."""
    heat: Tensor
    """(images, rows, columns): the score, shared out over the image."""


class PartResults(NamedTuple):
    outputs: PartOutputs
    peaks: Tensor
    """(images, parts): every part's greatest response."""
    peak_boxes: Tensor
    marks: Tensor | None = None
    baseline_scores: Tensor | None = None

    @property
    def scores(self) -> Tensor:
        return self.outputs.scores


class PartClassifier(Task[PartResults]):
    """Discovers each class's parts when fitting starts, and then trains them. A plain batch is `(images, labels)`.

    Args:
        classifier: makes a `PartNetwork` or a `PartModel` from the numbers of classes and parts, and the descriptors'
            depth. A `PartModel` has an SVM, for which `max_epochs=0` is enough. Any steps refine its parts, and the
            SVM is then fitted again before each validation and after each epoch.
        leave_out: for that SVM, encode a training image with parts that were fitted without it, as a test image is.
        baseline: the full-image descriptor that the parts are compared with. See `Baseline`.
        cache_test: keep the test images' descriptors too, for runs that test on them again.
    """

    objective = "val/accuracy"
    report_class = PartsReport

    def __init__(
        self,
        backbone: Backbone,
        classes: Sequence[str],
        describer: CellDescriber | Describer = DESCRIBER,
        discovery: Discovery = DISCOVERY,
        classifier: Callable[[int, int, int], PartNetwork | PartModel] = PartNetwork,
        leave_out: bool = True,
        seed: int = 0,
        schedule: Schedule | None = None,
        baseline: str = "best",
        cache_test: bool = False,
    ) -> None:
        super().__init__(backbone, schedule or SCHEDULE)
        if not backbone.frozen:
            raise UserError("parts need backbone.frozen=true, as the descriptors are computed once")
        describer.require(backbone, discovery.parts, discovery.capacity)
        self.classes = class_names(classes)
        self.describer = describer
        self.discovery = discovery
        self.leave_out = leave_out
        self.seed = seed
        self.cache_test = cache_test
        self.model = classifier(len(classes), discovery.parts, describer.width(backbone))
        costs = self.model.costs if isinstance(self.model, PartModel) else BASELINE_COSTS
        self.baseline = Baseline(len(classes), costs, baseline)
        self.objectives: dict[str, Tensor] = {}
        """For each class, the solver's objective at each of its steps."""
        self._cache: DescriptorCache | None = None
        self._fitting: Fitting | None = None
        self._svm_is_stale = False

    def forward(self, image: Tensor) -> Tensor:
        """The classes' scores for one image (3, height, width)."""
        return self.infer([image]).scores[0].to(self.device)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._cache = None  # other weights may have been loaded
        self._fitting = None

    def on_fit_start(self) -> None:
        splits = whole_splits(self.trainer, self.classes)
        processes = Processes.of(self.trainer)
        self._fitting = Fitting(splits, self._descriptor_cache(), self.discovery, self.seed, processes)
        self.objectives = dict(zip(self.classes, self._fitting.discover(self.model), strict=True))
        self._fitting.fit_baseline(self.baseline)
        if isinstance(self.model, PartNetwork):
            self.model.suit(is_spread_out=self.baseline.descriptor == "pooled")
            log.info("The parts are assigned at model.classifier.temperature=%g.", self.model.temperature)
        self._svm_is_stale = True
        self._fit_svm()

    def on_validation_start(self) -> None:
        self._fit_svm()

    def on_train_epoch_end(self) -> None:
        self._fit_svm()

    def on_fit_end(self) -> None:
        self._fitting = None

    def compute_loss(self, batch: ClassBatch) -> Tensor:
        self._svm_is_stale = True
        is_file = isinstance(batch.images, ImageFiles)  # tensors may be augmented, and would fill the cache
        described = self._describe(batch.images, cached=is_file)
        with torch.autocast(self.device.type, enabled=False):
            descriptors = described.stack(range(len(described)))
            return self.model.loss(descriptors, class_shares(batch.labels, len(self.classes)))

    def infer(self, images: Any) -> PartOutputs:
        return self.explain(images)

    @torch.no_grad()
    def explain(self, images: Any, labels: Sequence[int] | None = None, cached: bool = False) -> PartOutputs:
        """The scores, and the evidence for each image's class in `labels`, or else for the predicted one."""
        described = self._describe(images, cached)

        def explain_one(index: int) -> PartOutputs:
            baseline = self._baseline_scores(described, index) if self.model.baseline_weight else None
            return self._classify(described[index], baseline, None if labels is None else int(labels[index])).outputs

        return concatenate(map(explain_one, range(len(described))), len(described))

    def evaluate_batch(self, batch: ClassBatch) -> PartResults:
        described = self._describe(batch.images, cached=self.cache_test or not self.trainer.testing)
        indices = range(len(described))
        baseline = [self._baseline_scores(described, index) for index in indices]
        results = concatenate((self._classify(described[index], baseline[index]) for index in indices), len(indices))
        return results._replace(
            marks=class_marks(batch.labels, len(self.classes)), baseline_scores=torch.stack(baseline)
        )

    def compute_metrics(self, results: PartResults) -> dict[str, float]:
        """Logits have no zero of their own, so a network's mAP is of probabilities, and its baseline's too."""
        assert results.marks is not None
        assert results.baseline_scores is not None
        if isinstance(self.model, PartModel):
            return class_metrics(results.scores, results.marks, results.baseline_scores)
        baseline = (BASELINE_SHARPNESS * results.baseline_scores).double().log_softmax(1)
        return class_metrics(results.scores.double().log_softmax(1), results.marks, baseline)

    def _fit_svm(self) -> None:
        if self._fitting and self._svm_is_stale and isinstance(self.model, PartModel) and self.model.codes:
            self._fitting.fit_svm(self.model, self.leave_out)
            self._svm_is_stale = False

    def _descriptor_cache(self) -> DescriptorCache:
        self._cache = self._cache or DescriptorCache(self.backbone, self.describer)
        return self._cache

    def _describe(self, images: Any, cached: bool) -> DescribedImages:
        if not cached:
            return DescribedImages(self.backbone, self.describer, as_images(images))
        described = CachedImages(self._descriptor_cache(), as_images(images))
        if not self.training:  # fitting has described the training images
            described.fill(range(len(described)))
        return described

    def _baseline_scores(self, described: DescribedImages, index: int) -> Tensor:
        return self.baseline(described.full_image(index, self.baseline.descriptor))

    def _classify(self, image: Descriptors, baseline: Tensor | None, label: int | None = None) -> PartResults:
        """As a batch of one."""
        found = self.model(image)
        scores = found.scores if baseline is None else found.scores + self.model.baseline_weight * baseline
        label = int(scores.argmax()) if label is None else label
        evidence = found.evidence(label)
        first = label * self.discovery.parts
        of_own_parts = evidence[first : first + self.discovery.parts].sum(1)
        added, within_class = of_own_parts.topk(min(REASONS, self.discovery.parts))
        parts = first + within_class
        heat = heat_map(evidence.sum(0), image.boxes, scores[label])
        fields = scores, parts, added, found.boxes[parts], scores[label] - added.sum(), heat
        return PartResults(PartOutputs(*(field[None] for field in fields)), found.peaks[None], found.boxes[None].half())
