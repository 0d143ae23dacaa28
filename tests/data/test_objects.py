"""Boxes and masks with the user's own classes, in VOC's layout and in COCO's JSON, and Stanford40's files."""

import json
import shutil

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import deepperm
from deepperm import data
from deepperm.errors import UserError
from tests.commands import TINY_NETWORK, command
from tests.samples import voc_object, write_pictures, write_voc


@pytest.fixture
def voc(tmp_path):
    folder = write_voc(tmp_path / "voc") / "VOCdevkit/VOC2012"
    for path in folder.glob("Annotations/*.xml"):
        path.write_text(path.read_text().replace("cat", "Füchsin" if path.stem != "2" else "füchsin"))
    return folder


def write_coco(top, voc, files):
    """The same objects. `files` has each JSON file's images, their folder, and its numbers for the classes."""
    for file, (images, folder, (fox, dog, person)) in files.items():
        names = {0: "animals", fox: "Füchsin", dog: "dog", person: "person"}
        content = {"images": [], "annotations": [], "categories": [{"id": k, "name": v} for k, v in names.items()]}
        for place, n in enumerate(images):
            (top / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(voc / f"JPEGImages/{n}.jpg", top / f"{folder}/{place}.jpg")
            content["images"].append({"id": 10 + n, "file_name": f"{place}.jpg", "width": 80, "height": 60})
            content["annotations"] += [
                {"image_id": 10 + n, "category_id": (fox, dog)[n % 2], "bbox": [5 + 6 * n, 10, 36, 40]},
                {"image_id": 10 + n, "category_id": person, "bbox": [0, 0, 8, 8], "iscrowd": 1},
                {"image_id": 10 + n, "category_id": dog, "bbox": [3, 3, 0, 2]},
            ]
        (top / file).parent.mkdir(exist_ok=True)
        (top / file).write_text(json.dumps(content, ensure_ascii=False), "utf-8-sig")
    (top / "notes.json").write_text("[]")
    return str(top)


LAYOUTS = {
    "official": {
        "annotations/instances_train2017.json": (range(4), "train2017", (1, 2, 3)),
        "annotations/person_keypoints_train2017.json": (range(4), "train2017", (1, 2, 3)),
        "annotations/instances_val2017.json": ((4, 5), "val2017", (1, 2, 3)),
    },
    "beside the images": {
        "train/_annotations.coco.json": (range(4), "train", (1, 2, 3)),
        "valid/_annotations.coco.json": ((4, 5), "valid", (9, 4, 2)),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_coco_and_voc_give_the_same_objects(layout, voc, tmp_path):
    from_json = data.COCODetection(write_coco(tmp_path / "coco", voc, LAYOUTS[layout]), 60, validation=0)
    from_xml = data.VOCDetection(str(voc), 60, validation=0)
    assert from_json.facts["classes"] == from_xml.facts["classes"] == ["dog", "Füchsin", "person"]
    assert_close(from_json.training_batch(0)[:2], from_xml.training_batch(0)[:2])
    assert_close(from_json.evaluation_batch("test", 0)[:2], from_xml.evaluation_batch("test", 0)[:2])


def test_some_classes_can_be_chosen(voc):
    dogs = data.VOCDetection(str(voc), 60, classes=["Dog"])
    assert [objects["labels"].tolist() for objects in dogs.splits["test"].targets] == [[], [0]]
    assert "count as background: Füchsin; person" in dogs.notes[0]
    with pytest.raises(UserError, match="did you mean dog"):
        data.VOCDetection(str(voc), 60, classes=["dgo"])


def test_masks_take_the_users_names(voc):
    with pytest.raises(UserError, match=r"holds the value 8, but data\.classes has 1 to 2"):
        data.VOCSegmentation(str(voc), 32, classes=["a", "b"])
    assert data.VOCSegmentation(str(voc), 32, classes=list("abcdefghijkl")).facts["classes"][-1] == "l"


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ('"bbox": [5, 10, 36, 40]', '"bbox": [5, 10, -3, 40]', r"boxes\.json, for 0\.jpg: has a box with swapped"),
        ('"width": 80', '"width": 800', "gives the size 800×60"),
        ('"category_id": 3', '"category_id": 7', "lacks the field or id 7"),
        ('"1.jpg"', '"gone.jpg"', "'gone.jpg' names no image"),
        ('"id": 11', '"id": 10', "two images have one id"),
        ('{"images"', "{images", r"boxes\.json can't be read"),
        ('"categories"', '"kinds"', "no JSON with images"),
    ],
)
def test_a_bad_coco_file_is_named(before, after, message, voc, tmp_path):
    root = write_coco(tmp_path / "coco", voc, {"boxes.json": (range(6), "images", (1, 2, 3))})
    path = tmp_path / "coco/boxes.json"
    path.write_text(path.read_text().replace(before, after))
    with pytest.raises(UserError, match=message):
        data.COCODetection(root, 60)


def test_a_detector_learns_from_one_json_file(voc, here):
    root = write_coco(here / "coco", voc, {"result.json": (range(6), "images", (1, 2, 3))})
    settings = "experiment=transfer_detection", "data=coco", f"data.root={root}", "data.size=32", "pretrained=random"
    command(
        "train", *settings, *TINY_NETWORK, "+model.hidden=8", "+model.depth=8", "trainer.max_epochs=1", "output=run"
    )
    command("evaluate", "checkpoint=run/model.ckpt", "trainer=cpu", "output=again")
    assert deepperm.load("run/model.ckpt").classes == ["dog", "Füchsin", "person"]


def test_stanford40(tmp_path):
    names = [f"{action}_{n:03}.jpg" for action in ("riding_a_bike", "cooking", "waving_hands") for n in range(3)]
    write_pictures(tmp_path / "JPEGImages", names)
    for folder in "ImageSplits", "XMLAnnotations":
        (tmp_path / folder).mkdir()
    (tmp_path / "ImageSplits/train.txt").write_text("\n".join(name for name in names if "002" not in name))
    (tmp_path / "ImageSplits/test.txt").write_text("\n".join(name for name in names if "002" in name))
    for name in names:
        person = voc_object("person", (5, 3, 12, 10))
        (tmp_path / f"XMLAnnotations/{name[:-3]}xml").write_text(f"<annotation>{person}</annotation>")
    whole = data.Stanford40(str(tmp_path), actions=2, validation=0)
    assert whole.facts["classes"] == ["cooking", "riding_a_bike"]
    assert whole.splits["test"].targets.tolist() == [[False, True], [True, False]]
    images, crops = whole.splits["test"].images, data.Stanford40(str(tmp_path), boxes=True).splits["test"].images
    assert Image.open(images.path(0)).width > 14
    assert torch.equal(crops[0], images[0][:, :12, 2:14])
    assert crops.resized(5)[0].shape == (3, 5, 5)
    assert crops.digest(0) != images.digest(0)
