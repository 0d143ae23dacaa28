import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import one_hot
from torch.testing import assert_close

import deepperm
from deepperm.errors import UserError
from deepperm.nn import Backbone
from deepperm.parts import Baseline
from tests.commands import SHORT, command, metrics_of

LABELS = torch.arange(60) % 3
TARGETS = one_hot(LABELS).bool()


def descriptors(*informative):
    """Noise of two widths, with the class added to the `informative` descriptors."""
    vectors = {"last_layer": torch.randn(60, 9), "pooled": torch.randn(60, 5)}
    for name in informative:
        vectors[name][:, :3] += 20 * TARGETS
    return vectors


@pytest.mark.parametrize("better", ["last_layer", "pooled"])
def test_the_better_descriptor_is_chosen_and_the_choice_is_stored(better):
    vectors, fitted, loaded = descriptors(better), Baseline(3), Baseline(3)
    fitted.fit(vectors.get, TARGETS, 40)
    loaded.load_state_dict(fitted.state_dict())
    assert fitted.descriptor == loaded.descriptor == better
    assert torch.equal(torch.stack([loaded(vector) for vector in vectors[better]]).argmax(1), LABELS)


def test_a_descriptor_that_only_fits_the_training_images_loses():
    vectors, baseline = descriptors("last_layer", "pooled"), Baseline(3)
    vectors["last_layer"][40:] = torch.randn(20, 9)
    baseline.fit(vectors.get, TARGETS, 40)
    assert baseline.descriptor == "pooled"


def test_the_choice_needs_no_validation_and_a_tie_gives_the_last_layer():
    vectors, baseline = descriptors("pooled"), Baseline(3)
    baseline.fit(vectors.get, TARGETS, 60)
    assert baseline.descriptor == "pooled"
    baseline.fit(lambda _: vectors["pooled"] + 1e-3 * torch.randn(60, 5), TARGETS, 60)
    assert baseline.descriptor == "last_layer"


def test_a_named_descriptor_is_the_only_one_computed():
    baseline = Baseline(3, descriptor="pooled")
    baseline.fit({"pooled": torch.randn(60, 5)}.__getitem__, TARGETS, 40)
    assert baseline.descriptor == "pooled"
    with pytest.raises(UserError, match="did you mean last_layer"):
        Baseline(3, descriptor="last-layer")


def test_an_unfitted_baseline_takes_any_descriptor():
    assert_close(Baseline(3)(torch.randn(7)), torch.zeros(3))


class BlindWhenCut(Backbone):
    """Its map sees only red and green, and its last layer all three colours."""

    input_size = 16

    def __init__(self, frozen, **_):
        super().__init__(nn.AvgPool2d(8), 2, frozen=frozen)

    def extract(self, normalised):
        return self.network(normalised[:, :2])

    def last_layer(self, images):
        assert images.shape[2:] == (16, 16)
        return self.normalise(images).mean((2, 3))


def test_a_run_on_a_cut_network_is_compared_with_the_uncut_one(tmp_path, capsys):
    for number in range(80):
        pixels = torch.randint(256, (24, 32, 3), dtype=torch.uint8)
        pixels[:, :, 2] = 255 * (number % 2)
        folder = tmp_path / "photos" / ("yellow", "blue")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.numpy()).save(folder / f"{number}.png")
    settings = [
        *["experiment=parts_svm", *SHORT, f"data.root={tmp_path / 'photos'}", "data.validation=0.3"],
        *[f"backbone._target_={__name__}.BlindWhenCut", "model.describer.size=64"],
        *["model.describer.regions.count=8", "model.discovery.parts=1", "model.discovery.capacity=1"],
    ]
    command("train", *settings, f"output={tmp_path / 'best'}")
    assert "last_layer descriptor" in capsys.readouterr().out
    command("train", *settings, "model.baseline=pooled", f"output={tmp_path / 'pooled'}")
    best, pooled = metrics_of(tmp_path / "best"), metrics_of(tmp_path / "pooled")
    assert best["test/baseline_accuracy"] == 1
    assert pooled["test/baseline_accuracy"] < 0.9
    assert best["test/map"] == pooled["test/map"]
    assert deepperm.load(tmp_path / "best/model.ckpt", trust=True).baseline.descriptor == "last_layer"
