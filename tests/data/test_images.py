import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from deepperm.data.files import ImageFiles, find_images
from deepperm.data.images import image_extent, read_image
from deepperm.nn import SmallCNN
from deepperm.tasks.streaming import cached_features
from tests.samples import write_image

RED = Image.new("RGB", (8, 8), "red")


def first_pixel(image, path, **options):
    image.save(path, **options)
    return read_image(path)[:, 0, 0].tolist()


@pytest.mark.parametrize("kind", ["GIF", "BMP", "PNG", "WEBP", "TIFF", "JPEG"])
def test_files_are_read_by_content(tmp_path, kind):
    assert first_pixel(RED, tmp_path / "é, 1.JPG", format=kind) == pytest.approx([255, 0, 0], abs=2)
    assert find_images(tmp_path) == ["é, 1.JPG"]


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", [255, 0, 0]),
        (Image.new("L", (8, 8), 77), "a.png", [77, 77, 77]),
        (Image.new("1", (8, 8), 1), "a.png", [255, 255, 255]),
        (RED.convert("P"), "a.png", [255, 0, 0]),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "a.png", [255, 255, 255]),
        (Image.new("LA", (8, 8), (0, 128)), "a.png", [127, 127, 127]),
    ],
)
def test_colour_modes(tmp_path, image, name, expected):
    assert first_pixel(image, tmp_path / name) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_sixteen_bits(tmp_path, name):
    Image.fromarray(np.array([[0, 256, 32896, 65535]], np.uint16)).save(tmp_path / name)
    assert read_image(tmp_path / name)[0, 0].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_orientation(tmp_path, name):
    upright, exif = Image.new("RGB", (32, 64)), Image.Exif()
    upright.paste("white", (0, 0, 32, 32))
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / name, exif=exif)
    assert image_extent(tmp_path / name) == (32, 64)
    for size, fit, shape in (
        (None, "both", (64, 32)),
        (8, "short", (16, 8)),
        (8, "long", (8, 4)),
        ((6, 9), "both", (6, 9)),
    ):
        image = read_image(tmp_path / name, size, fit)
        assert image.shape[1:] == shape
        assert image[:, 0].min() > 200 > 50 > image[:, -1].max()


def test_broken_files_are_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.jpg")
    raw = (tmp_path / "whole.jpg").read_bytes()
    (tmp_path / "half.jpg").write_bytes(raw[: len(raw) // 2])
    (tmp_path / "empty.jpg").touch()
    for size in None, 16:
        faults = ImageFiles.at(tmp_path, size).check()
        assert [name in fault for name, fault in zip(("empty.jpg", "half.jpg"), faults, strict=True)] == [True, True]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 23_000])
def test_huge_images_are_refused_by_their_header(tmp_path, side):
    raw = bytearray(write_image(tmp_path / "huge.png").read_bytes())
    raw[16:24] = struct.pack(">II", side, side)
    raw[29:33] = struct.pack(">I", zlib.crc32(raw[12:29]))
    (tmp_path / "huge.png").write_bytes(raw)
    with pytest.raises(ValueError, match=r"huge\.png .* 250 megapixels"):
        read_image(tmp_path / "huge.png")


def test_clutter_is_ignored(tmp_path):
    for name in "._a.jpg", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints/a.jpg", "__MACOSX/a.jpg":
        write_image(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="holds no images"):
        find_images(tmp_path)


def test_the_feature_cache_follows_content_and_weights(tmp_path):
    backbone, calls = SmallCNN(frozen=True), []
    backbone.network.register_forward_hook(lambda *_: calls.append(1))
    files = ImageFiles.at(write_image(tmp_path / "a.png", 50), 16)
    first = cached_features(backbone, files)
    assert torch.equal(cached_features(backbone, files), first)
    assert len(calls) == 1
    assert not torch.equal(cached_features(SmallCNN(frozen=True), files), first)
    write_image(tmp_path / "a.png", 200)
    assert not torch.equal(cached_features(backbone, files), first)


@pytest.mark.parametrize("size", [8, (8, 12)])
def test_a_small_folder_is_decoded_once(tmp_path, size):
    Image.new("RGB", (20, 20), "red").save(tmp_path / "a.png")
    files = ImageFiles.at(tmp_path, size)
    expected = files[0]
    assert not files.check()
    (tmp_path / "a.png").unlink()
    assert torch.equal(files[0], expected)
