"""The tables that runs and sweeps print and write."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from deepperm.storage.atomic import atomically
from deepperm.storage.ledger import Ledger

FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]+(e[+-]?\d+)?$)")
HEADLINE = (
    "kendall_tau",
    "pair_accuracy",
    "sequence_pair_accuracy",
    "exact_match",
    "accuracy",
    "baseline_accuracy",
    "map",
    "miou",
)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write UTF-8 that spreadsheets read as it is meant: text that looks like a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    text = {name: table[name].map(as_text) for name in table.select_dtypes(exclude="number")}
    with atomically(path) as scratch:
        table.assign(**text).rename(columns=as_text).to_csv(scratch, index=False, errors="surrogateescape")


def show_metrics(metrics: dict[str, float], chance: dict[str, float]) -> None:
    """A row for each test metric, beside its validation value and its chance level."""
    headings = {"test": "test", "test_with_copies": "test with copies", "val": "validation"}
    if not any(key.startswith("test_with_copies/") for key in metrics):
        del headings["test_with_copies"]
    names = dict.fromkeys(key.partition("/")[2] for key in metrics if key.startswith("test"))
    rows = [
        [name, *(_figure(metrics.get(f"{split}/{name}")) for split in headings), _figure(chance.get(name))]
        for name in names
    ]
    _show(["metric", *headings.values(), "chance"], rows)


def summarise_sweep(records: list[dict[str, Any]], folder: Path) -> None:
    """Write summary.csv and print it: a row for each setting, with the mean and spread over its seeds."""
    groups: dict[tuple[tuple[str, str], ...], list[dict[str, Any]]] = {}
    for record in records:
        groups.setdefault(tuple(item for item in record["settings"].items() if item[0] != "seed"), []).append(record)
    rows: list[dict[str, Any]] = []
    for settings, jobs in groups.items():
        metrics = pd.DataFrame([job["metrics"] for job in jobs if job["status"] == "done"])
        row: dict[str, Any] = dict(settings)
        row |= {"folders": " ".join(job["folder"] for job in jobs)}
        row |= {"done": len(metrics), "failed": len(jobs) - len(metrics)}
        for name, values in metrics.items():
            row |= {str(name): values.mean(), f"{name} std": values.std()}
        rows.append(row | {"error": next((job.get("error", "unfinished") for job in jobs if "metrics" not in job), "")})
    table = pd.DataFrame(rows)
    write_csv(table, Ledger(folder, "sweep").reserve("summary.csv"))
    varied = [
        key for key in dict.fromkeys(k for settings in groups for k, _ in settings) if table[key].nunique(False) > 1
    ]
    tested = [f"test/{name}" for name in HEADLINE if f"test/{name}" in table]
    shown = [*(name.replace("test/", "val/") for name in tested[:1] if name.replace("test/", "val/") in table), *tested]
    lines = [
        [*(str(row.get(key, "")) for key in varied), f"{row['done']}/{row['done'] + row['failed']}"]
        + [_figure(row.get(name), row.get(f"{name} std")) for name in shown]
        for row in rows
    ]
    _show([*varied, "done", *shown], lines)
    print(f"Summary in {folder / 'summary.csv'}")


def _figure(value: Any, spread: Any = None) -> str:
    return "" if pd.isna(value) else f"{value:.4f}" + ("" if pd.isna(spread) else f" ± {spread:.4f}")


def _show(headings: list[str], rows: list[list[str]]) -> None:
    table, console = Table(box=box.SIMPLE_HEAD), Console()
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    (console if console.is_terminal else Console(width=400)).print(table)
