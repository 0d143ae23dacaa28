import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.nn.functional import normalize
from torch.testing import assert_close

import deepperm
from deepperm.data.datasets.demo_scenes import demo_scenes
from deepperm.nn import Backbone, Timm
from deepperm.parts import CellDescriber, Descriptors, PartNetwork, network
from deepperm.parts.cells import cell_boxes
from deepperm.parts.evidence import extents, heat_map
from tests.commands import SHORT, command, metrics_of, refusal

CELL = 8
SIDE = 8 * CELL
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}


class Colours(Backbone):
    """Each cell's mean colour, through a fixed random layer."""

    def __init__(self, frozen, **_):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            super().__init__(nn.Sequential(nn.AvgPool2d(CELL), nn.Conv2d(3, 32, 1), nn.Tanh()), 32, frozen=frozen)


def spot_of(name):
    return divmod(int(name.rpartition("/")[2].removesuffix(".png")) * 27 % 64, 8)


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """The settings and the run for pictures of dull cells, one of which has the colour of their class."""
    top = tmp_path_factory.mktemp("spots")
    random = np.random.default_rng(0)
    for number in range(120):
        name = list(COLOURS)[number % 3]
        cells = random.integers(60, 200, (8, 8, 3), np.uint8)
        cells[spot_of(f"{number}.png")] = COLOURS[name]
        folder = "blue" if number == 119 else name  # one wrong label
        path = top / f"photos/{'train' if number < 90 else 'test'}/{folder}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cells.repeat(CELL, 0).repeat(CELL, 1)).save(path)
    settings = [
        *["experiment=parts_folder", *SHORT, f"data.root={top / 'photos'}", f"backbone._target_={__name__}.Colours"],
        *[f"model.describer.size={SIDE}", "model.discovery.capacity=1", "trainer.max_epochs=3", "optimizer.lr=0.02"],
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEEPPERM_CACHE", str(top / "cache"))
        command("train", *settings, f"output={top / 'run'}")
    return settings, top


def test_parts_find_what_the_full_image_misses(spots):
    _, top = spots
    metrics = metrics_of(top / "run")
    assert metrics["test/accuracy"] > 0.9 > 0.8 > metrics["test/baseline_accuracy"]
    assert {"parts", "mistakes", "top_parts_1"} <= {path.stem for path in top.glob("run/figures/*.png")}
    assert set(pd.read_csv(top / "run/splits.csv")["split"]) == {"train", "test"}
    assert len(list(top.glob("cache/descriptors/*/*"))) == 90


def test_the_heat_lies_on_the_spot_and_all_evidence_adds_up(spots):
    _, top = spots
    arguments = f"input={top / 'photos/test'}", f"output={top / 'out'}", "saliency=true", "trust=true", "pictures=3"
    command("predict", f"checkpoint={top / 'run/model.ckpt'}", *arguments)
    table, tested = pd.read_csv(top / "out/predictions.csv"), pd.read_csv(top / "run/predictions.csv")
    pd.testing.assert_frame_equal(table.filter(like="score/"), tested.filter(like="score/"), atol=1e-4)
    hits = 0
    for row in table.to_dict("records"):
        heat, score = np.array(json.loads(row["heat"])), row[f"score/{row['class']}"]
        evidence = sum(reason["evidence"] for reason in json.loads(row["parts"]))
        assert [heat.sum(), evidence + row["other_evidence"]] == pytest.approx([score] * 2, abs=2e-3)
        hits += divmod(heat.argmax(), 8) == spot_of(row["file"])
    assert hits >= 28
    assert len(list(top.glob("out/heat/*/*.png"))) == 2


@pytest.mark.parametrize("changes", [(), ("model.classifier.encoding=refined", "trainer.max_epochs=1")])
def test_any_class_of_any_classifier_can_be_explained(trained, changes):
    model = deepperm.load(trained("parts", *changes) / "model.ckpt")
    files = sorted(demo_scenes().glob("test/boat/*"))[:2]
    outputs = model.explain(files, [0, 1])
    assert (outputs.parts // 4).tolist() == [[0] * 4, [1] * 4]
    assert_close(outputs.heat.sum((1, 2)), outputs.scores.diagonal(), atol=1e-4, rtol=0)


def test_the_temperature_follows_the_baseline_unless_it_is_given(spots, tmp_path):
    settings, _ = spots
    for temperature, expected in ("null", network.BROAD), (2, 2):
        changes = "model.baseline=pooled", f"model.classifier.temperature={temperature}", "trainer.max_epochs=0"
        command("train", *settings, *changes, f"output={tmp_path / str(temperature)}")
        assert deepperm.load(tmp_path / f"{temperature}/model.ckpt", trust=True).model.temperature == expected
    assert "the 4 cells" in refusal("train", *settings, "model.describer.size=16", "model.discovery.parts=5")


def test_too_many_images_are_refused_before_any_is_described(spots, here, monkeypatch):
    monkeypatch.setenv("DEEPPERM_CACHE", str(here / "cache"))
    monkeypatch.setattr("deepperm.parts.svm.MAX_IMAGES", 89)
    assert "at most 89 training images, not 90" in refusal("train", *spots[0])
    assert not (here / "cache/descriptors").exists()


def test_a_score_is_the_value_of_the_plan_with_dummy_parts(monkeypatch):
    monkeypatch.setattr(network, "ITERATIONS", 500)
    model, descriptors = PartNetwork(2, 3, 8), normalize(torch.randn(9, 8))
    model.discovered.normal_()
    responses = model.respond(descriptors[None])[0].detach().double()
    expected = []
    for own in responses.split(3):
        plan = (torch.cat([own, torch.zeros(6, 9)]) / (0.5 * own.std(1, correction=0).mean())).exp()
        for _ in range(500):
            plan = normalize(normalize(plan, p=1, dim=1), p=1, dim=0)
        expected.append((plan[:3] * own).sum() / 3)
    scores = model(Descriptors(descriptors, cell_boxes(3, 3), descriptors[0])).scores
    assert_close(scores, torch.stack(expected).float(), atol=1e-3, rtol=0)


@given(st.integers(1, 6), st.integers(1, 6))
def test_a_heat_map_is_the_painted_evidence(rows, columns):
    evidence, score = torch.randn(rows * columns), torch.tensor(3.0)
    heat = heat_map(evidence, cell_boxes(rows, columns), score)
    painted = evidence.view(rows, columns).repeat_interleave(60 // rows, 0).repeat_interleave(60 // columns, 1)
    painted = painted * rows * columns / 3600 + (score - evidence.sum()) / 3600
    assert_close(heat, painted.view(len(heat), 60 // len(heat), len(heat), -1).sum((1, 3)), atol=1e-4, rtol=0)


def test_a_parts_box_is_that_of_its_strong_cells():
    responses = torch.zeros(4, 5)
    responses[1:3, 2:] = 1
    assert_close(extents(responses.view(1, -1), cell_boxes(4, 5)), torch.tensor([[0.4, 0.25, 1, 0.75]]))


@pytest.mark.parametrize(
    ("name", "stage"), [("test_vit", None), ("test_resnet", None), ("test_resnet", -2), ("test_convnext", None)]
)
def test_one_pass_gives_the_map_and_the_last_layer(name, stage):
    backbone, images = Timm(name, False, frozen=True, stage=stage), torch.randint(256, (9, 3, 64, 64)).byte()
    assert_close(backbone.map_and_last_layer(images), (backbone.feature_map(images), backbone.last_layer(images)))
    last = CellDescriber(64).batch(backbone, list(images))[-1]
    top_right = backbone.feature_map(images[-1:])[0, :, 0, -1]
    (place,) = ((last.boxes[:, 1] == 0) & (last.boxes[:, 2] == 1)).nonzero()[0]
    assert_close(last.descriptors[place].float(), normalize(top_right, dim=0), atol=2e-3, rtol=0)
