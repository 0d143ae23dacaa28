"""PubFig and OSR, as Parikh and Grauman (2011) distribute them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from deepperm.data.files import ImageFiles, data_folder
from deepperm.data.module import Split
from deepperm.data.ranking import Levels, RankingData
from deepperm.data.splits import complete_splits

FIELDS = ("im_names", "class_labels", "class_names", "attribute_names", "used_for_training", "relative_ordering")
IMAGE_FOLDERS = ("images", "spatial_envelope_256x256_static_8outdoorcategories")


class RelativeAttributes(RankingData):
    """Images whose attributes are ordered by class, with the official split.

    Args:
        held_out: train without these classes, and test on them alone.
    """

    def __init__(self, root: str | None, size: int = 224, held_out: Sequence[str] = (), **options: Any) -> None:
        super().__init__(**options)
        layout = (
            f"a folder with data.mat beside {IMAGE_FOLDERS[0]}/ (or OSR's {IMAGE_FOLDERS[1]}/), "
            "from https://www.cc.gatech.edu/~parikh/relative.html"
        )
        folder = data_folder(root, layout, "data.mat")
        inner = next((name for name in IMAGE_FOLDERS if (folder / name).is_dir()), IMAGE_FOLDERS[0])
        data_folder(root, layout, inner)
        try:
            stored = loadmat(folder / "data.mat", squeeze_me=True, variable_names=FIELDS)
            names, labels, class_names, attributes, training, ordering = (stored[field] for field in FIELDS)
        except (KeyError, MatReadError, OSError, ValueError) as error:
            raise ValueError(f"{folder / 'data.mat'} is not the relative attributes file ({error})") from None
        if unknown := set(held_out) - set(class_names):
            raise ValueError(f"data.held_out has {', '.join(unknown)}, but the classes are {', '.join(class_names)}")
        classes, chosen = labels.astype(int) - 1, self.choose(attributes)
        given = np.where(training > 0, "train", "test")
        if held_out:
            given[np.isin(class_names[classes], held_out) == (training > 0)] = ""
        files = ImageFiles(folder / inner, names, size)
        levels = ordering[chosen].T[classes].astype(float)
        splits: dict[str, Split] = {
            name: Levels(files.subset(items), levels[items], classes[items])
            for name, items in complete_splits(given, classes, self.validation, test=0).items()
        }
        self.settle(splits, [str(attributes[k]) for k in chosen], (size, size))
