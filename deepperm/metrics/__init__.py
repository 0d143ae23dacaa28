"""Metrics, each a pure function and a torchmetrics class."""

from deepperm.metrics.ordering import (
    ExactMatch,
    HammingSimilarity,
    KendallTau,
    NormalizationError,
    PositionAccuracy,
    SequencePairAccuracy,
)
from deepperm.metrics.pairs import PairAccuracy
from deepperm.metrics.precision import MeanAveragePrecision, VOCDetectionAP
from deepperm.metrics.segmentation import MeanIoU

__all__ = [
    "ExactMatch",
    "HammingSimilarity",
    "KendallTau",
    "MeanAveragePrecision",
    "MeanIoU",
    "NormalizationError",
    "PairAccuracy",
    "PositionAccuracy",
    "SequencePairAccuracy",
    "VOCDetectionAP",
]
