"""Writes PubFig's labels as the two kinds of table that `rank_table` reads.

python -m benchmarks.pubfig_tables PUBFIG OUTPUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

COMPARISONS = 2000  # for each attribute, in training and again in test


def main(root: Path, output: Path) -> None:
    stored, random = loadmat(root / "data.mat", squeeze_me=True), np.random.default_rng(0)
    levels = pd.DataFrame(
        stored["relative_ordering"].T[stored["class_labels"] - 1].astype(int), columns=stored["attribute_names"]
    )
    images = levels.assign(file=stored["im_names"], split=np.where(stored["used_for_training"], "train", "test"))
    rows = []
    for split, own in images.groupby("split"):
        pairs = np.transpose(np.triu_indices(len(own), 1))
        for name in levels:
            first, second = (
                own.iloc[side] for side in random.permuted(random.choice(pairs, COMPARISONS, replace=False), axis=1).T
            )
            more = np.array(["equal", "first", "second"])[np.sign(first[name].to_numpy() - second[name].to_numpy())]
            rows.append(
                pd.DataFrame(
                    {
                        "first": first["file"].to_numpy(),
                        "second": second["file"].to_numpy(),
                        "attribute": name,
                        "more": more,
                        "split": split,
                    }
                )
            )
    output.mkdir(parents=True, exist_ok=True)
    images.to_csv(output / "images.csv", index=False)
    pd.concat(rows).to_csv(output / "comparisons.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
