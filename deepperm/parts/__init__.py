"""Part-based classification in plain PyTorch: regions, descriptors, discovery, encodings and the classifier."""

from deepperm.parts.baseline import Baseline
from deepperm.parts.cells import CellDescriber
from deepperm.parts.descriptors import Describer, Descriptors
from deepperm.parts.discovery import ClassParts, Discovery
from deepperm.parts.lda import Whitening, moments
from deepperm.parts.model import PartModel
from deepperm.parts.network import PartNetwork
from deepperm.parts.regions import RandomSquares, SelectiveSearch

__all__ = [
    "Baseline",
    "CellDescriber",
    "ClassParts",
    "Describer",
    "Descriptors",
    "Discovery",
    "PartModel",
    "PartNetwork",
    "RandomSquares",
    "SelectiveSearch",
    "Whitening",
    "moments",
]
