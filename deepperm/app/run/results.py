"""Writing a job's figures and final metrics to its folder."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from deepperm.app.console import say
from deepperm.app.tables import format_figure, show_table, write_csv
from deepperm.metrics.intervals import Estimate
from deepperm.storage.atomic import atomically, write_bytes
from deepperm.storage.ledger import Ledger

HEADINGS = {"test": "test", "test_with_copies": "test with copies", "val": "validation"}


@dataclass(frozen=True)
class Scores:
    """A job's final figures, under keys such as "test/accuracy". Those of `chance` have no prefix."""

    metrics: dict[str, float] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    chance: dict[str, float] = field(default_factory=dict)

    def __or__(self, other: "Scores") -> "Scores":
        return Scores(self.metrics | other.metrics, self.estimates | other.estimates, self.chance | other.chance)

    def with_logged(self, by_loader: Iterable[Mapping[str, float]]) -> "Scores":
        """With the metrics that `Trainer.test` has returned."""
        return self | Scores({key: value for metrics in by_loader for key, value in metrics.items()})

    def interval(self, key: str) -> tuple[float, float]:
        return self.estimates[key].interval(key.partition("/")[2])

    def flat(self, objective: str = "") -> dict[str, float]:
        """As in metrics.json: the `objective` first, and the test's overall metrics with their intervals."""
        figures = dict(sorted(self.metrics.items(), key=lambda item: item[0] != objective))
        for key in self.estimates:
            split, _, name = key.partition("/")
            low, high = self.interval(key)
            if split == "test" and "/" not in name and low <= high:
                figures |= {f"test_low/{name}": low, f"test_high/{name}": high}
        return figures


def write_figure(figure: Figure, name: str, ledger: Ledger) -> None:
    with atomically(ledger.reserve(f"figures/{name}.png")) as scratch:
        figure.savefig(scratch, format="png")


def conclude(scores: Scores, ledger: Ledger, objective: str = "") -> None:
    """metrics.json comes last, and marks the job as finished."""
    rows = [(key, *estimate, *scores.interval(key)) for key, estimate in scores.estimates.items()]
    table = pd.DataFrame(rows, columns=["metric", *Estimate._fields, "low", "high"])
    table["chance"] = [scores.chance.get(key.removeprefix("test/")) for key in scores.estimates]
    columns = ["metric", "value", "low", "high", "count", "groups", "standard_error", "chance"]
    write_csv(table[columns], ledger.reserve("intervals.csv"))
    write_bytes(ledger.reserve("metrics.json"), json.dumps(scores.flat(objective), indent=2).encode())
    _show(scores)
    say(f"Results in {ledger.folder}")


def read_test_scores(folder: Path) -> Scores:
    """Those under test/, of a job that has concluded."""
    metrics = json.loads((folder / "metrics.json").read_text())
    table = pd.read_csv(folder / "intervals.csv", index_col="metric")
    tested = table[table.index.str.startswith("test/")]
    estimates = {key: Estimate(*row) for key, *row in tested[list(Estimate._fields)].itertuples()}
    chance = {str(key).removeprefix("test/"): level for key, level in tested["chance"].dropna().items()}
    return Scores({key: value for key, value in metrics.items() if key.startswith("test/")}, estimates, chance)


def _show(scores: Scores) -> None:
    """A row for each metric: its value in each split, with the first split's interval, and its chance level."""
    keys = [key.split("/", 1) for key in sorted(scores.metrics, key=lambda key: key.startswith("val")) if "/" in key]
    splits = [split for split in HEADINGS if any(prefix == split for prefix, _ in keys)]
    names = list(dict.fromkeys(name for prefix, name in keys if prefix in splits))
    columns = [("metric", names)]
    for split in splits:
        split_keys = [f"{split}/{name}" for name in names]
        columns.append((HEADINGS[split], [format_figure(scores.metrics.get(key)) for key in split_keys]))
        if split == splits[0]:
            columns.append(("95% interval", [_format_interval(scores, key) for key in split_keys]))
        if split in (splits[0], "val"):
            counts = [f"{scores.estimates[key].count:,}" if key in scores.estimates else "" for key in split_keys]
            columns.append(("count", counts))
    columns.append(("chance", [format_figure(scores.chance.get(name)) for name in names]))
    if names:
        headings, cells = zip(*columns, strict=True)
        show_table(list(headings), [list(row) for row in zip(*cells, strict=True)])


def _format_interval(scores: Scores, key: str) -> str:
    if key not in scores.estimates or pd.isna(scores.interval(key)[0]):
        return ""
    return "{:.3f} to {:.3f}".format(*scores.interval(key))
