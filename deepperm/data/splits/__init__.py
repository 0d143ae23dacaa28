"""The one way in which every job splits its images, and the record of how a run did."""

from deepperm.data.splits.carving import Carving, carve, common_strata
from deepperm.data.splits.record import Record
from deepperm.data.splits.splitters import Evaluation, Resumption, Splitter

__all__ = ["Carving", "Evaluation", "Record", "Resumption", "Splitter", "carve", "common_strata"]
