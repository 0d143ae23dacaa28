"""Reading images and labels, and serving them in batches."""

from deepperm.data.augment import Augment
from deepperm.data.classes import MIT67, ClassFolders, DemoClasses, Willow
from deepperm.data.jigsaw import DemoJigsaw, JigsawFolder
from deepperm.data.labelled import RankTable
from deepperm.data.module import Data
from deepperm.data.numbers import Digits, MNISTNumbers
from deepperm.data.puzzle import Puzzle
from deepperm.data.relative import RelativeAttributes
from deepperm.data.voc import VOCClassification, VOCDetection, VOCSegmentation

__all__ = [
    "MIT67",
    "Augment",
    "ClassFolders",
    "Data",
    "DemoClasses",
    "DemoJigsaw",
    "Digits",
    "JigsawFolder",
    "MNISTNumbers",
    "Puzzle",
    "RankTable",
    "RelativeAttributes",
    "VOCClassification",
    "VOCDetection",
    "VOCSegmentation",
    "Willow",
]
