"""Our MNIST and VOC readers agree with torchvision's, and also handle the files that those don't."""

import gzip
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.datasets import VOCDetection
from torchvision.datasets.mnist import read_image_file, read_label_file

from deepperm.data import MNISTNumbers
from deepperm.data.datasets.mnist import _read_idx
from deepperm.data.datasets.voc_annotations import CLASSES, CORNERS, read_boxes, read_classes
from deepperm.errors import UserError

PIXELS = np.random.default_rng(0).integers(256, size=(50, 28, 28), dtype=np.uint8)
IMAGE_FILE = struct.pack(">4I", 2051, 50, 28, 28) + PIXELS.tobytes()
LABEL_FILE = struct.pack(">2I", 2049, 50) + bytes(range(10)) * 5
GZIPPED_IMAGE_FILE = gzip.compress(IMAGE_FILE)

BOX = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
HEAD = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"


def write_mnist(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for split in "train", "t10k":
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(GZIPPED_IMAGE_FILE)
        (folder / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(LABEL_FILE))


@pytest.mark.parametrize(
    ("content", "read"), [(IMAGE_FILE, read_image_file), (LABEL_FILE, read_label_file)], ids=["images", "labels"]
)
def test_mnist_files_read_as_in_torchvision(tmp_path, content, read):
    path = tmp_path / "ubyte"
    path.write_bytes(content)
    assert np.array_equal(_read_idx(path), read(str(path)))


@pytest.mark.parametrize("place", ["MNIST/raw", "raw", "."])
def test_gzipped_mnist_is_found_and_not_unpacked(tmp_path, place):
    write_mnist(tmp_path / place)
    before = sorted(tmp_path.rglob("*"))
    assert len(MNISTNumbers(str(tmp_path), count=20).splits["test"].images)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"<html>Not found</html>", id="no archive"),
        pytest.param(GZIPPED_IMAGE_FILE[:-100], id="short archive"),
        pytest.param(GZIPPED_IMAGE_FILE[:10] + b"\xff" * 100, id="garbled archive"),
        pytest.param(gzip.compress(IMAGE_FILE[:-1]), id="short array"),
    ],
)
def test_a_damaged_mnist_file_is_named(tmp_path, content):
    write_mnist(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(UserError, match="t10k-images-idx3-ubyte is damaged"):
        MNISTNumbers(str(tmp_path), count=20)


def test_voc_objects_read_as_in_torchvision(tmp_path):
    path = tmp_path / "0.xml"
    person = f"<object><name>person</name>{HEAD}{BOX}</object>"
    cat = f"<object><name>cat</name><difficult>1</difficult>{BOX}</object>"
    path.write_text(f"<annotation>{person}{cat}</annotation>")
    expected = VOCDetection.parse_voc_xml(ElementTree.parse(path).getroot())["annotation"]["object"]
    objects = read_boxes(path, (100, 100))
    assert [CLASSES[label] for label in objects["labels"]] == [entry["name"] for entry in expected]
    assert objects["difficult"].tolist() == [False, True]
    for box, entry in zip(objects["boxes"], expected, strict=True):
        corners = torch.tensor([float(entry["bndbox"][corner]) for corner in CORNERS])
        assert_close(box * 100 + torch.tensor([1, 1, 0, 0]), corners)


@pytest.mark.parametrize(
    "content", ["<object/>", "<object><name>cat</name><difficult>no</difficult></object>", "<object>"]
)
def test_a_bad_voc_annotation_is_named(tmp_path, content):
    path = tmp_path / "0.xml"
    path.write_text(f"<annotation>{content}</annotation>")
    with pytest.raises(UserError, match=r"0\.xml is not a VOC annotation"):
        read_classes(path)
