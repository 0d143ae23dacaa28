"""Tensors in, pictures out."""

from deepperm.figures.charts import confusion_matrix, curves
from deepperm.figures.sheets import Box, Panel, in_rows, sheet

__all__ = ["Box", "Panel", "confusion_matrix", "curves", "in_rows", "sheet"]
