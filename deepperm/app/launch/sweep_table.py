"""The table with which a sweep ends: a row for each setting, with the mean and spread over its seeds."""

from pathlib import Path
from typing import Any

import pandas as pd

from deepperm.app.tables import format_figure, show_table, write_csv
from deepperm.storage.ledger import Ledger

HEADLINE = (
    *("kendall_tau", "pair_accuracy", "sequence_pair_accuracy", "neighbour_accuracy", "exact_match"),
    *("accuracy", "baseline_accuracy", "map", "miou"),
)
"""The test metrics that are printed. summary.csv has all."""

type Record = dict[str, Any]
"""What a `JobRecord` wrote."""


def summarise_sweep(records: list[Record], folder: Path) -> None:
    """Write summary.csv and print it. The best setting is the one with the highest mean validation objective."""
    by_setting: dict[tuple[tuple[str, str], ...], list[Record]] = {}
    for record in records:
        setting = tuple(item for item in record["settings"].items() if item[0] != "seed")
        by_setting.setdefault(setting, []).append(record)
    table = pd.DataFrame([dict(setting) | _row(jobs) for setting, jobs in by_setting.items()])
    keys = list(dict.fromkeys(key for setting in by_setting for key, _ in setting))
    varied = [key for key in keys if table[key].nunique(dropna=False) > 1]
    objectives = table.pop("objective")
    best = {name: table[name][objectives == name].idxmax() for name in objectives.dropna().unique()}
    table.insert(0, "best", table.index.isin(list(best.values())))
    leading = [*keys, *(column for name in best for column in (name, f"{name} std"))]
    write_csv(table[list(dict.fromkeys(["best", *leading, *table]))], Ledger(folder, "sweep").reserve("summary.csv"))

    shown = [*best, *(f"test/{name}" for name in HEADLINE if f"test/{name}" in table)]
    lines = [
        ["*" if row["best"] else "", *(row[key] if pd.notna(row[key]) else "" for key in varied)]
        + [format_figure(row[name], row[f"{name} std"]) for name in shown]
        + [f"{row['done']}/{row['done'] + row['failed']}", row["folders"]]
        for _, row in table.iterrows()
    ]
    show_table(["best", *varied, *shown, "done", "folders"], lines)
    for name, row in best.items():
        setting_text = " ".join(f"{key}={table[key][row]}" for key in varied if pd.notna(table[key][row]))
        jobs = list(by_setting.values())[row]
        folders = ", ".join(str(folder / job["folder"]) for job in jobs if job["status"] == "done")
        print(f"Best by {name}: {setting_text or 'the only setting'}, in {folders}")
    if varied and not best and table["done"].any():
        print("These runs have no validation images, and test figures mustn't choose: add data.validation=0.2")
    print(f"Summary in {folder / 'summary.csv'}")


def _row(jobs: list[Record]) -> dict[str, Any]:
    metrics = pd.DataFrame([job["metrics"] for job in jobs if job["status"] == "done"])
    first = next(iter(metrics), "")  # metrics.json begins with the objective
    row: dict[str, Any] = {
        "objective": first if str(first).startswith("val/") else None,
        "folders": " ".join(job["folder"] for job in jobs),
        "done": len(metrics),
        "failed": len(jobs) - len(metrics),
    }
    for name, values in metrics.items():
        row |= {str(name): values.mean(), f"{name} std": values.std()}
    return row | {"error": next((job.get("error", "unfinished") for job in jobs if "metrics" not in job), "")}
