"""The LightningModules."""

from deepperm.tasks.parts import PartClassifier
from deepperm.tasks.permutation import Jigsaw
from deepperm.tasks.probe import Probe
from deepperm.tasks.ranking import Ranker
from deepperm.tasks.task import Schedule, Task
from deepperm.tasks.transfer import Classifier, Detector, Segmenter

__all__ = ["Classifier", "Detector", "Jigsaw", "PartClassifier", "Probe", "Ranker", "Schedule", "Segmenter", "Task"]
