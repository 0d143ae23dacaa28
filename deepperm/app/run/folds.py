"""Cross-validation. Each fold is a run of its own, in a folder within that of the run on all the data."""

from pathlib import Path

import pandas as pd

from deepperm.app.config.settings import Config
from deepperm.app.run.results import Scores, read_test_scores
from deepperm.metrics.intervals import Estimate
from deepperm.metrics.summaries import mean_of_each


def fold_runs(config: Config, folder: Path) -> dict[Path, Config]:
    """The folder and settings of each fold. There are none if the run doesn't cross-validate, or is itself a fold."""
    data = config["data"]
    folds = range(data.get("folds") or 0) if data.get("fold") is None else ()
    return {folder / f"fold_{fold}": config | {"data": data | {"fold": fold}} for fold in folds}


def mean_scores(folders: list[Path]) -> Scores:
    """Each test metric's mean over the folds that have it."""
    folds = [read_test_scores(folder) for folder in folders]
    keys = dict.fromkeys(key for fold in folds for key in fold.estimates)
    estimates = {key: Estimate.mean([fold.estimates[key] for fold in folds if key in fold.estimates]) for key in keys}
    chance = mean_of_each([fold.chance for fold in folds])
    return Scores(mean_of_each([fold.metrics for fold in folds]), estimates, chance)


def all_predictions(folders: list[Path]) -> pd.DataFrame:
    """Each image's row from the fold that tested on it, as it is written there."""
    tables = [
        pd.read_csv(folder / "predictions.csv", dtype=str, na_filter=False, encoding_errors="surrogateescape")
        for folder in folders
    ]
    return pd.concat([table.assign(fold=fold) for fold, table in enumerate(tables)], ignore_index=True)
