"""The LightningModules."""

from deepperm.tasks.fast_steps import FastSteps, replayable
from deepperm.tasks.layouts.puzzle import PuzzleSolver
from deepperm.tasks.layouts.sequence import Sequencer
from deepperm.tasks.parts.classifier import PartClassifier
from deepperm.tasks.permutation import Jigsaw
from deepperm.tasks.ranking.ranker import Ranker
from deepperm.tasks.saving import load
from deepperm.tasks.schedule import Schedule
from deepperm.tasks.task import Task
from deepperm.tasks.transfer.classification import Classifier
from deepperm.tasks.transfer.detection import Detector
from deepperm.tasks.transfer.fine_tuning import FineTuner
from deepperm.tasks.transfer.probe import Probe
from deepperm.tasks.transfer.segmentation import Segmenter

__all__ = [
    "Classifier",
    "Detector",
    "FastSteps",
    "FineTuner",
    "Jigsaw",
    "PartClassifier",
    "Probe",
    "PuzzleSolver",
    "Ranker",
    "Schedule",
    "Segmenter",
    "Sequencer",
    "Task",
    "load",
    "replayable",
]
