"""The user's own images, labelled for ranking by a table."""

from pathlib import Path
from typing import Any

import numpy as np

from deepperm.data.catalogue import Catalogue
from deepperm.data.comparisons import read_comparisons
from deepperm.data.files import data_folder
from deepperm.data.levels import KEYS, read_levels
from deepperm.data.ranking import RankingData
from deepperm.data.table import Table


class RankTable(RankingData):
    """Images below `root`, with `labels` that give a row to each image, each class folder or each comparison.

    Args:
        test: the share set aside for testing, if neither the table nor the folders have a test split.
    """

    def __init__(
        self,
        root: str | None,
        labels: str | None,
        size: int = 224,
        test: float = 0.2,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        folder = data_folder(root, "the folder that holds the images")
        if labels is None:
            raise ValueError("set data.labels to a table with a file, a class, or first and second columns")
        table = Table(Path(labels).expanduser(), ("file", "class", "first"), encoding, decimal)
        catalogue, compares = Catalogue(table, folder, size, self.validation, test), "first" in table.columns
        splits, attributes = (read_comparisons if compares else read_levels)(catalogue, self.choose)
        self.settle(splits, attributes, (size, size))
        known = len(splits["train"].targets) if compares else np.isfinite(splits["train"].targets).sum()
        unused = len(catalogue.names) - len({name for split in splits.values() for name in split.images.names})
        self.notes = [f"{known:,} training labels; {unused:,} images in the folder go unused"]
        if not compares and (
            text := [name for name in table.columns if name not in KEYS and not table.has_numbers(name)]
        ):
            self.notes.append(f"Columns without numbers, passed over: {', '.join(text)}")

    def survey(self, *names: str) -> list[str]:
        return super().survey(*names) + self.notes
