"""Reading images and labels, and serving them in batches."""

from deepperm.data.augment import Augment
from deepperm.data.batches import Batch
from deepperm.data.classes import ClassData
from deepperm.data.datasets.cifar import CIFARPuzzles
from deepperm.data.datasets.class_folders import ClassFolders, DemoClasses
from deepperm.data.datasets.coco import COCODetection
from deepperm.data.datasets.digits import Digits
from deepperm.data.datasets.jigsaw_folder import DemoJigsaw, JigsawFolder
from deepperm.data.datasets.mit67 import MIT67
from deepperm.data.datasets.mnist import MNISTNumbers
from deepperm.data.datasets.puzzle_folder import DemoPuzzles, PuzzleFolder
from deepperm.data.datasets.rank_table import RankTable
from deepperm.data.datasets.relative_attributes import RelativeAttributes
from deepperm.data.datasets.sequence_folder import DemoSequences, SequenceFolder
from deepperm.data.datasets.stanford40 import Stanford40
from deepperm.data.datasets.voc import VOCClassification, VOCDetection, VOCSegmentation
from deepperm.data.datasets.willow import Willow
from deepperm.data.images.files import ImageFiles
from deepperm.data.module import Data
from deepperm.data.puzzle import Puzzle
from deepperm.data.ranking import RankingData

__all__ = [
    "MIT67",
    "Augment",
    "Batch",
    "CIFARPuzzles",
    "COCODetection",
    "ClassData",
    "ClassFolders",
    "Data",
    "DemoClasses",
    "DemoJigsaw",
    "DemoPuzzles",
    "DemoSequences",
    "Digits",
    "ImageFiles",
    "JigsawFolder",
    "MNISTNumbers",
    "Puzzle",
    "PuzzleFolder",
    "RankTable",
    "RankingData",
    "RelativeAttributes",
    "SequenceFolder",
    "Stanford40",
    "VOCClassification",
    "VOCDetection",
    "VOCSegmentation",
    "Willow",
]
