import torch
from lightning import Trainer
from torch.testing import assert_close

import deepperm
from deepperm.data.datasets.demo_scenes import demo_scenes
from deepperm.tasks import FineTuner, Schedule
from tests.commands import SHORT, command, metrics_of, weights_of
from tests.tasks.cases import CLASSES, make_loader, network


def test_the_control_ends_as_it_would_alone():
    def fitted(*seeds):
        backbone, *control = [(torch.manual_seed(seed), network())[1] for seed in seeds]
        task = FineTuner(backbone, CLASSES, schedule=Schedule(backbone_scale=0.3), control=next(iter(control), None))
        Trainer(max_epochs=2, accelerator="cpu", barebones=True).fit(task, make_loader("fine_tuner"))
        return task

    both, alone = fitted(0, 1), fitted(1)
    assert_close(both.control.state_dict(), alone.backbone.state_dict())
    assert_close(both.control_head.state_dict(), alone.head.state_dict())


def test_a_pretrained_checkpoint_is_fine_tuned_beside_its_start(trained, here):
    start = trained("jigsaw")
    settings = "experiment=transfer_folder", *SHORT, f"data.root={demo_scenes()}", f"pretrained={start / 'model.ckpt'}"
    command("train", *settings, "data.size=32", "trainer.max_epochs=2", "output=run")
    assert {"test/accuracy", "test/baseline_accuracy", "val/accuracy"} <= metrics_of("run").keys()
    before, after = weights_of(start), weights_of("run")
    key = next(key for key in before if key.startswith("backbone.") and before[key].ndim == 4)
    moved, of_control = ((after[name] - before[key]).norm() for name in (key, key.replace("backbone", "control")))
    assert 0 < moved < of_control / 3

    command("train", *settings, "data.size=32", "trainer.max_steps=1", "model.control=null", "output=alone")
    assert "test/baseline_accuracy" not in metrics_of("alone")
    assert len(deepperm.load("alone/model.ckpt").predict(demo_scenes() / "test/boat")["class"])
