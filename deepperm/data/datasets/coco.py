"""Boxes in COCO's JSON format, as COCO itself and most labelling tools write it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepperm.data.batches import DetectionBatch
from deepperm.data.images.files import ImageFiles
from deepperm.data.images.finding import data_folder, is_hidden
from deepperm.data.images.reading import image_extent
from deepperm.data.module import Data
from deepperm.data.objects import Objects, as_objects, choose_classes, detection_batch, require_extent, sample_flips
from deepperm.data.split import Split
from deepperm.data.splits import Carving
from deepperm.data.splits.folders import SPLIT_NAMES
from deepperm.data.splitting import Listing
from deepperm.data.tables.names import ImageNames
from deepperm.errors import UserError, some

OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")  # of COCO's own files


class _Object(NamedTuple):
    name: str
    corners: list[float]
    is_crowd: bool


class _Entry(NamedTuple):
    """What a JSON file says of one image."""

    source: Path
    """The file's path within `root`."""
    file_name: str
    extent: tuple[float, float]
    objects: list[_Object]


class COCODetection(Data):
    """Lists of images, whose shorter side is `size`, and of their objects. A crowd counts as a difficult object.

    A file's split is that in its name or folder, such as instances_train2017.json or valid/_annotations.coco.json.

    Args:
        root: holds the images at any depth.
        labels: the JSON file. Left out, all that are in `root` or in a folder directly below it.
        classes: those to learn. Left out, all that have a box.
        test: the share that is set aside for testing, if there is no such split.
        flip: mirror half of the training images.
    """

    def __init__(
        self,
        root: str | None,
        size: int,
        labels: str | None = None,
        classes: list[str] | None = None,
        test: float = 0.2,
        flip: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.flip = flip
        folder = data_folder(root, "a folder with images, and their boxes in COCO's JSON format")
        entries = _read_file(Path(labels), Path(Path(labels).name)) if labels else _read_folder(folder)
        if not entries:
            raise UserError(f"{labels or folder} has no JSON with images, annotations and categories: set data.labels")
        found = {one.name for entry in entries for one in entry.objects}
        classes = choose_classes(found, classes, self.splitter.facts.get("classes"), self.notes)
        self.divide(self._listing(folder, entries, classes, size, test))
        self.facts = {"classes": classes, "size": size}

    def load(self, split: Split, indices: np.ndarray, random: np.random.Generator | None) -> DetectionBatch:
        return detection_batch(split, sample_flips(indices, random if self.flip else None))

    def _listing(self, folder: Path, entries: list[_Entry], classes: list[str], size: int, test: float) -> Listing:
        all_names = self.splitter.find_images(folder)
        lookup = ImageNames(folder, all_names)
        located: dict[str, _Entry] = {}
        missing = []
        for entry in entries:
            if (name := _image_of(entry, lookup, all_names)) is None:
                missing.append(f"{entry.source}: {entry.file_name!r} names no image")
            elif located.setdefault(name, entry) is not entry:
                raise UserError(f"{name} is listed in {located[name].source} and {entry.source}: set data.labels")
        if not located:
            raise UserError(f"{folder} has none of the images: {some(missing, 1)}")
        files = ImageFiles(folder, located, size, "short")
        given = self._given_splits(located)
        numbers = {name.lower(): number for number, name in enumerate(classes)}
        targets: list[Any] = [None] * len(files)
        faults = {}
        for item, (entry, is_wanted) in enumerate(zip(located.values(), self.splitter.wanted(given), strict=True)):
            try:
                targets[item] = _objects(entry, numbers, image_extent(files.path(item))) if is_wanted else None
            except UserError as error:
                faults[item] = f"{entry.source}, for {entry.file_name}: {error}"
        labels = [objects and [column.tolist() for column in objects.values()] for objects in targets]
        return Listing(Split(files, targets), given, labels, Carving(self.validation, test), faults, missing)

    def _given_splits(self, located: dict[str, _Entry]) -> np.ndarray:
        """Those of the JSON files or, if there is only one, those of the images' folders."""
        splits = {source: _split_in(source) or "train" for source in {entry.source for entry in located.values()}}
        if len(splits) == 1:
            return self.splitter.read_layout(list(located)).splits
        given = np.array([splits[entry.source] for entry in located.values()], "U5")
        if "val" in given and "test" not in given:
            given[given == "val"] = "test"
            self.notes.append("The validation file is the test split")
        return given


def _read_folder(folder: Path) -> list[_Entry]:
    sources = sorted(path.relative_to(folder) for pattern in ("*.json", "*/*.json") for path in folder.glob(pattern))
    return [
        entry
        for source in sources
        if not (source.name.startswith(OTHER_TASKS) or any(map(is_hidden, source.parts)))
        for entry in _read_file(folder / source, source)
    ]


def _read_file(path: Path, source: Path) -> list[_Entry]:
    """JSON of any other kind has no entries. A box without an area, as COCO itself has some, is left out."""
    try:
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()):
            return []
        names = {category["id"]: str(category["name"]).strip() for category in content["categories"]}
        entries = {
            image["id"]: _Entry(source, str(image["file_name"]), _stated_extent(image), [])
            for image in content["images"]
        }
        if len(entries) < len(content["images"]):
            raise ValueError("two images have one id")
        for annotation in content["annotations"]:
            left, top, width, height = map(float, annotation["bbox"])
            if width and height:
                corners = [left, top, left + width, top + height]
                one = _Object(names[annotation["category_id"]], corners, bool(annotation.get("iscrowd")))
                entries[annotation["image_id"]].objects.append(one)
    except KeyError as error:
        raise UserError(f"{path} is not in COCO's format: it lacks the field or id {error}") from None
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"{path} can't be read in COCO's format: {error}") from None
    return list(entries.values())


def _stated_extent(image: dict[str, Any]) -> tuple[float, float]:
    return float(image.get("width") or 0), float(image.get("height") or 0)


def _split_in(path: Path) -> str | None:
    """
    >>> _split_in(Path("annotations/instances_val2017.json"))
    'val'
    """
    words = re.findall("[a-z]+", str(path).lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def _image_of(entry: _Entry, lookup: ImageNames, names: list[str]) -> str | None:
    """Of several images with the entry's name, that in a folder of its split."""
    found = [names[image] for image in lookup.matches(entry.file_name)]
    if len(found) > 1:
        in_split = [name for name in found if _split_in(Path(name).parent) == _split_in(entry.source)]
        if len(in_split) != 1:
            raise UserError(f"{entry.source}: {entry.file_name!r} names several images: {some(found)}")
        found = in_split
    return found[0] if found else None


def _objects(entry: _Entry, numbers: dict[str, int], extent: tuple[int, int]) -> Objects:
    require_extent(entry.extent, extent)
    kept = [one for one in entry.objects if one.name.lower() in numbers]
    labels = [numbers[one.name.lower()] for one in kept]
    return as_objects([one.corners for one in kept], labels, [one.is_crowd for one in kept], extent)
