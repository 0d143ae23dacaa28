"""The labels that a ranker most doubts: a table of all labels, the most doubted first, and a picture of those."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import rankdata
from torch import Tensor

from deepperm.data.ranking import Comparisons
from deepperm.data.split import Split
from deepperm.reports.figures import Panel, in_rows, sheet
from deepperm.reports.units import as_column, as_text

SHOWN = 24
OUTCOMES = np.array(["equal", "first", "second"])  # by sign


class Scored(NamedTuple):
    """A split, with the model's scores (images, attributes). An image that it hasn't scored has NaN."""

    split: Split
    scores: np.ndarray


class Doubts:
    """A `doubt` of 1 is as large as the split's typical disagreement between model and labels.

    The model agrees more with the labels that it has trained on, so each split has its own measure.
    """

    def __init__(self, splits: Mapping[str, Scored], attributes: Sequence[str], units: Sequence[str]) -> None:
        self.splits = splits
        self.units = dict(zip(attributes, units, strict=True))
        self.compares = any(isinstance(scored.split, Comparisons) for scored in splits.values())
        doubts_of = _comparison_doubts if self.compares else _level_doubts
        tables = [
            doubts_of(scored, index).assign(attribute=attribute, split=name)
            for name, scored in splits.items()
            for index, attribute in enumerate(attributes)
        ]
        self.rows = pd.concat(tables).sort_values("doubt", ascending=False, kind="stable", ignore_index=True)

    def table(self) -> pd.DataFrame:
        rows = self.rows
        if self.compares:
            images = {side: self._names(side) for side in ("first", "second")}
            labels = {"more": OUTCOMES[rows["sign"]], "expected": OUTCOMES[rows["expected"]], "votes": rows["votes"]}
        else:
            images = {"file": self._names("image")}
            labels = {column: self._levels(column) for column in ("label", "expected")}
        return pd.DataFrame(
            images | {"attribute": rows["attribute"]} | labels | rows[["split", "doubt"]].to_dict("series")
        )

    def figure(self) -> Figure:
        panels = []
        for row in self.rows.head(SHOWN // 2 if self.compares else SHOWN).to_dict("records"):
            attribute = row["attribute"]
            if self.compares:
                words = {1: ("more", "less"), 0: ("equal", "equal"), -1: ("less", "more")}[row["sign"]]
                for side, word in zip(("first", "second"), words, strict=True):
                    panels.append(self._panel(row["split"], row[side], f"{attribute[:14]}: {word}"))
            else:
                label, expected = (as_text(row[key], self.units[attribute]) for key in ("label", "expected"))
                panels.append(
                    self._panel(row["split"], row["image"], f"{attribute[:12]}: {label}\nexpected {expected}")
                )
        title = "The most doubted comparisons, as they are labelled" if self.compares else "The most doubted labels"
        return sheet(in_rows(panels, 8), title)

    def _names(self, column: str) -> list[str]:
        places = zip(self.rows["split"], self.rows[column], strict=True)
        return [self.splits[split].split.images.name(image) for split, image in places]

    def _levels(self, column: str) -> pd.Series:
        by_attribute = self.rows.groupby("attribute")[column]
        parts = [
            pd.Series(as_column(part.to_numpy(), self.units[str(name)]), part.index) for name, part in by_attribute
        ]
        return pd.concat(parts).sort_index()

    def _panel(self, split: str, index: int, caption: str) -> Panel:
        images = self.splits[split].split.images
        image: Tensor = images[index]
        return Panel(image, f"{images.name(index)[-20:]}\n{caption}")


def _level_doubts(scored: Scored, attribute: int) -> pd.DataFrame:
    """The expected level has the rank among the levels that the score has among the scores.

    A label is doubted the more, the further it is from that, both in its units and in rank.
    """
    scores = scored.scores[:, attribute]
    levels = scored.split.targets[:, attribute]
    images = np.flatnonzero(~np.isnan(scores + levels))
    scores = scores[images]
    levels = levels[images]
    score_ranks = rankdata(scores)
    expected = np.sort(levels)[score_ranks.astype(int) - 1]
    gaps = np.sqrt(abs(levels - expected) * abs(rankdata(levels) - score_ranks))
    least_typical = 0.1 * np.sqrt(levels.std() * len(levels) / 3.5) if len(levels) else 0
    doubts = _relative(gaps, least_typical)
    return pd.DataFrame({"image": images, "label": levels, "expected": expected, "doubt": doubts})


def _comparison_doubts(scored: Scored, attribute: int) -> pd.DataFrame:
    """A comparison is doubted by how far the scores go against it. The doubt of one that they bear out is negative."""
    rows = scored.split.targets[scored.split.targets[:, 2] == attribute]
    rows = np.where(rows[:, :1] < rows[:, 1:2], rows, rows[:, [1, 0, 2, 3]] * [1, 1, 1, -1])  # one side for each pair
    rows, votes = np.unique(rows[~np.isnan(scored.scores[rows[:, :2], attribute]).any(1)], axis=0, return_counts=True)
    first, second, _, sign = rows.T
    margins = scored.scores[first, attribute] - scored.scores[second, attribute]
    doubts = _relative(np.where(sign == 0, abs(margins) / 2, -sign * margins), 0)
    columns = {"first": first, "second": second, "sign": sign, "expected": np.sign(margins).astype(int)}
    return pd.DataFrame(columns | {"votes": votes, "doubt": doubts})


def _relative(gaps: np.ndarray, least_typical: float) -> np.ndarray:
    """By their root mean square. Their mean would be tiny where levels are few and mostly right."""
    typical = np.sqrt(np.mean(gaps**2)) if len(gaps) else 0
    return (gaps / max(typical, least_typical, 1e-12)).round(4)
