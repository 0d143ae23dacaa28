"""What users do with a checkpoint: load, predict and export."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors import safe_open
from torch.testing import assert_close

import deepperm
from deepperm.data.datasets.demo_scenes import demo_scenes
from tests.commands import SHORT, VOC_KINDS, command

COLUMNS = {
    "ranking": ["score/value", "rank/value"],
    "jigsaw": ["order", "confidence"],
    "parts": ["class", "score/boat", "parts"],
    "probe": ["class", "score/boat"],
    "classification": ["labels", "score/cat"],
    "detection": ["boxes"],
    "segmentation": ["labels", "mask"],
}


@pytest.fixture
def photos(tmp_path):
    folder = shutil.copytree(demo_scenes() / "test/boat", tmp_path / "photos")
    Image.open(folder / "00.png").resize((200, 90)).save(folder / "=cmd().jpg")
    return folder


@pytest.mark.parametrize("kind", COLUMNS)
def test_predict_needs_only_the_checkpoint(trained, kind, photos, tmp_path, monkeypatch):
    checkpoint = shutil.copy(trained(kind) / "model.ckpt", tmp_path)
    monkeypatch.setenv("DEEPPERM_CACHE", str(tmp_path / "cache"))
    command(
        "predict",
        f"checkpoint={checkpoint}",
        f"input={photos}",
        f"output={tmp_path / 'out'}",
        "saliency=true",
        "device=cpu",
    )
    written = pd.read_csv(tmp_path / "out/predictions.csv", keep_default_na=False)
    assert written.columns[0] == "file"
    assert set(COLUMNS[kind]) <= set(written)
    assert written["file"].tolist()[-2:] == ["14.png", "'=cmd().jpg"]
    assert list((tmp_path / "out").rglob("*.png"))
    assert not (tmp_path / "cache").exists()
    again = deepperm.load(checkpoint).predict(photos, batch_size=3, saliency=True)
    if kind == "segmentation":
        assert np.array_equal(Image.open(tmp_path / "out" / written["mask"].iloc[-1]), again["mask"].iloc[-1])
        assert again["mask"].iloc[-1].shape == (90, 200)
    same = [name for name in written if name not in ("file", "mask")]
    pd.testing.assert_frame_equal(written[same], again[same], check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("kind", ["parts", "probe", *VOC_KINDS[:2]])
def test_predictions_are_those_of_the_test(trained, kind):
    tested = pd.read_csv(trained(kind) / "predictions.csv", keep_default_na=False).set_index("file")
    folder = trained(kind).parent / "VOCdevkit/VOC2012/JPEGImages" if kind in VOC_KINDS else demo_scenes()
    predicted = deepperm.load(trained(kind) / "model.ckpt").predict(folder).set_index("file").loc[tested.index]
    same = [name for name in tested if name in predicted]
    pd.testing.assert_frame_equal(tested[same], predicted[same], check_dtype=False, atol=1e-4)


def test_a_shuffled_image_or_its_tiles_are_put_together(trained, tmp_path):
    whole, cycle = (
        np.array(Image.open(demo_scenes() / "test/tree/00.png").crop((7, 7, 121, 121))),
        [4, 5, 6, 7, 8, 0, 1, 2, 3],
    )
    tiles = whole.reshape(3, 38, 3, 38, 3).swapaxes(1, 2).reshape(9, 38, 38, 3)[cycle]
    Image.fromarray(tiles.reshape(3, 3, 38, 38, 3).swapaxes(1, 2).reshape(114, 114, 3)).save(tmp_path / "shuffled.png")
    (tmp_path / "tiles").mkdir()
    for n, tile in enumerate(tiles):
        Image.fromarray(tile).save(tmp_path / f"tiles/{n}.png")
    for source, picture in ("shuffled.png", "solved/shuffled.png.png"), ("tiles", "solved.png"):
        out = tmp_path / f"out-{source}"
        command(
            "predict", f"checkpoint={trained('jigsaw') / 'model.ckpt'}", f"input={tmp_path / source}", f"output={out}"
        )
        table = pd.read_csv(out / "predictions.csv")
        found = table["position"].tolist() if source == "tiles" else [int(word) for word in table["order"][0].split()]
        assert (np.array(found) == cycle).sum() >= 5
        placed = np.array(Image.open(out / picture)).reshape(3, 38, 3, 38, 3).swapaxes(1, 2).reshape(9, 38, 38, 3)
        assert np.array_equal(placed[found], tiles)


def test_predict_refuses_and_leaves_files_alone(trained, photos, tmp_path):
    good = trained("ranking") / "model.ckpt"
    (tmp_path / "half.ckpt").write_bytes(good.read_bytes()[:5000])
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    torch.save(torch.load(good) | {"format": 99}, tmp_path / "newer.ckpt")
    (tmp_path / "empty").mkdir()
    (tmp_path / "used").mkdir()
    (tmp_path / "used/predictions.csv").write_text("mine")
    for override, message in {
        f"checkpoint={tmp_path}/half.ckpt": "half.ckpt is damaged",
        f"checkpoint={photos}/00.png": "00.png is damaged",
        f"checkpoint={tmp_path}/foreign.ckpt": "not a deepperm checkpoint",
        f"checkpoint={tmp_path}/newer.ckpt": "format 99",
        f"input={tmp_path}/empty": "holds no images",
        f"output={tmp_path}/half.ckpt/out": "can't write",
        f"output={tmp_path}/used": "overwrite=true",
    }.items():
        with pytest.raises(SystemExit, match=message):
            command("predict", f"checkpoint={good}", f"input={photos}", f"output={tmp_path / 'out'}", override)
    assert (tmp_path / "used/predictions.csv").read_text() == "mine"


@pytest.mark.parametrize("target", ["own_backbone.Net", "deepperm.nn.backbones.torch.load", "${oc.env:HOME}"])
def test_foreign_classes_need_trust(trained, tmp_path, monkeypatch, target):
    (tmp_path / "own_backbone.py").write_text("from deepperm.nn import SmallCNN\nclass Net(SmallCNN): ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "own_backbone", raising=False)
    stored = torch.load(trained("ranking") / "model.ckpt", weights_only=True)
    stored["config"]["model"]["backbone"]["_target_"] = target
    torch.save(stored, tmp_path / "model.ckpt")
    with pytest.raises(ValueError, match="trust"):
        deepperm.load(tmp_path / "model.ckpt")
    assert "own_backbone" not in sys.modules
    if target.startswith("own"):
        assert type(deepperm.load(tmp_path / "model.ckpt", trust=True).backbone).__name__ == "Net"


@pytest.mark.parametrize("backbone", ["small_cnn", "alexnet backbone.stride=2", "resnet18 backbone.pretrained=false"])
def test_an_export_loads_strictly_without_deepperm(tmp_path, backbone):
    settings = [
        "experiment=jigsaw_demo",
        *f"backbone={backbone}".split(),
        "data.batch_size=2",
        "trainer.max_steps=1",
        "data.validation=0",
    ]
    command("train", *settings, *SHORT, f"output={tmp_path}")
    command("export", f"checkpoint={tmp_path / 'model.ckpt'}", f"output={tmp_path / 'b.safetensors'}")
    with safe_open(tmp_path / "b.safetensors", "pt") as file:
        about = {key: json.loads(value) for key, value in file.metadata().items()}
        weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if about["library"] == "timm":
        network = timm.create_model(about["name"], **about["options"])
        features = network.forward_features
    elif about["name"] == "alexnet":
        network = torchvision.models.alexnet().features
        network[0].stride, features = about["stride"], network[:-1]
    else:
        network = features = torch.nn.Sequential(
            *(torchvision.ops.Conv2dNormActivation(*layer) for layer in about["layers"])
        )
    network.eval().load_state_dict(weights, strict=True)
    images = torch.rand(2, 3, 64, 64)
    expected = deepperm.load(tmp_path / "model.ckpt").backbone.feature_map(images)
    assert_close(
        features(torchvision.transforms.Normalize(about["mean"], about["std"])(images)), expected, atol=1e-4, rtol=1e-4
    )
    with pytest.raises(SystemExit, match="exists"):
        command(
            "export", f"checkpoint={tmp_path / 'model.ckpt'}", f"output={tmp_path / 'model.ckpt'}", "overwrite=true"
        )


def test_a_checkpoint_of_format_1_still_gives_its_answers():
    model = deepperm.load(Path(__file__).with_name("format_1.ckpt"))
    scores = model(torch.linspace(0, 1, 2 * 3 * 8 * 24).view(2, 3, 8, 24))
    assert scores[:, 0].tolist() == pytest.approx([0.34165, 0.35298], abs=1e-4)


def test_the_parts_that_explain_an_image_are_those_of_its_class(trained):
    table = deepperm.load(trained("parts") / "model.ckpt").predict(demo_scenes() / "test")
    for name, spelled in zip(table["class"], table["parts"], strict=True):
        reasons = json.loads(spelled)
        assert {reason["part"].rsplit(" ", 1)[0] for reason in reasons} == {name}
        assert [reason["evidence"] for reason in reasons] == sorted(
            (reason["evidence"] for reason in reasons), reverse=True
        )
