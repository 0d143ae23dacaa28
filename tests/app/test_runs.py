"""Whole runs of each job, in this process."""

import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image
from torch.testing import assert_close

import deepperm
from deepperm.app.config.settings import CONF
from deepperm.data import Digits
from deepperm.data.images.streaming import map_batches
from deepperm.storage.blueprint import foreign_names
from tests.commands import (
    SHORT,
    TINY_DIGITS,
    TINY_JIGSAW,
    TINY_PARTS,
    VOC_KINDS,
    command,
    metrics_of,
    steps_of,
    weights_of,
)
from tests.samples import write_relative_attributes, write_shades

KINDS = {
    "ranking": "pair_accuracy",
    "jigsaw": "kendall_tau",
    "puzzle": "neighbour_accuracy",
    "order": "neighbour_accuracy",
    "parts": "baseline_accuracy",
    "probe": "baseline_accuracy",
}
KINDS |= {"classification": "map", "detection": "map", "segmentation": "miou"}
SHADES = [
    *SHORT,
    "backbone=small_cnn",
    "backbone.widths=[16]",
    "backbone.strides=[1]",
    "data.size=8",
    "data.augment=null",
]
SHADES += [
    "model.schedule.backbone_scale=1",
    "optimizer.lr=0.02",
    "trainer.max_epochs=1",
    "data.batches_per_epoch=60",
    "data.evaluation_sequences=100",
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_leaves_its_folder_and_eval_repeats_it(trained, kind, tmp_path):
    folder = trained(kind)
    assert {"config.yaml", "metrics.csv", "metrics.json", "model.ckpt", "last.ckpt", "predictions.csv"} <= {
        p.name for p in folder.iterdir()
    }
    assert {"learning_curves"} < {path.stem for path in folder.glob("figures/*.png")}
    assert f"test/{KINDS[kind]}" in metrics_of(folder)
    assert all(-1 <= value <= 1 for value in metrics_of(folder).values())
    assert steps_of(folder) == sorted(set(steps_of(folder)))
    command("evaluate", f"checkpoint={folder / 'model.ckpt'}", f"output={tmp_path}", "trainer=cpu", "data.batch_size=7")
    assert metrics_of(tmp_path) == pytest.approx(
        {k: v for k, v in metrics_of(folder).items() if k.startswith("test")}, abs=2e-3
    )
    assert deepperm.load(folder / "last.ckpt").state_dict().keys() == weights_of(folder).keys()


def test_the_demos_learn(trained):
    assert metrics_of(trained("jigsaw"))["test/position_accuracy"] > 0.5
    parts = metrics_of(trained("parts"))
    assert parts["test/accuracy"] > max(0.8, parts["test/baseline_accuracy"])


def test_a_seed_decides_the_run(trained, tmp_path):
    for seed in 0, 1:
        command("train", *TINY_DIGITS, f"seed={seed}", f"output={tmp_path / str(seed)}")
    assert metrics_of(tmp_path / "0") == metrics_of(trained("ranking")) != metrics_of(tmp_path / "1")


@pytest.mark.parametrize(
    "choice",
    ["model/head=position", "model/head=score", "model/head=attention", "model/loss=sigmoid", "backbone.frozen=true",
     "model/head=concat model.head.hidden=128 model.head.item=16 model.head.dropout=0 optimizer.lr=0.005"],
)  # fmt: skip
def test_every_head_ranks_a_collection(tmp_path, choice):
    root = write_relative_attributes(tmp_path / "data")
    command(
        "train",
        "experiment=rank_pubfig",
        f"data.root={root}",
        *SHADES,
        "data.length=4",
        *choice.split(),
        f"output={tmp_path}",
    )
    assert min(metrics_of(tmp_path)[f"test/pair_accuracy/{name}"] for name in ("Bright", "Dark")) > 0.85
    table = deepperm.load(tmp_path / "model.ckpt").predict(root / "images")
    assert table["rank/Bright"].corr(table["file"].str[1].astype(int)) > 0.85


@pytest.mark.parametrize("form", ["sparse", "comparisons"])
def test_own_labels(tmp_path, form):
    images = write_shades(root := tmp_path / "my photos, é")
    lines = ["file,light,dark", *(f"{name},{k}," if n % 2 else f"{name},,{-k}" for n, (name, k) in enumerate(images))]
    if form == "comparisons":
        lines = [
            "first,second,attribute,more",
            *(f"{a},{b},light,{'first' if j > k else 'second'}" for a, j in images for b, k in images if j != k),
        ]
    (root / "labels.csv").write_text("\n".join(lines))
    settings = [
        "experiment=rank_table",
        f"data.root={root}",
        f"data.labels={root / 'labels.csv'}",
        "data.test=0.4",
        *SHADES,
    ]
    command("train", *settings, f"output={tmp_path}")
    assert metrics_of(tmp_path)["test/pair_accuracy/light"] > 0.9
    if form == "comparisons":
        with pytest.raises(SystemExit, match="model/head"):
            command("train", *settings, "model/head=attention", f"output={tmp_path / 'other'}")


@pytest.mark.parametrize("head", ["score", "attention"])
def test_a_constant_model_is_at_chance(tmp_path, head):
    command("train", *TINY_DIGITS, f"model/head={head}", "trainer.max_epochs=0", f"output={tmp_path}")
    stored = torch.load(tmp_path / "model.ckpt")
    torch.save(
        stored | {"state_dict": {k: v * ("head" not in k or "var" in k) for k, v in stored["state_dict"].items()}},
        tmp_path / "flat.ckpt",
    )
    command(
        "evaluate",
        f"checkpoint={tmp_path / 'flat.ckpt'}",
        "+data.count=500",
        "+data.evaluation_sequences=2000",
        f"output={tmp_path / 'e'}",
    )
    assert metrics_of(tmp_path / "e")["test/kendall_tau"] == pytest.approx(0, abs=0.04)
    assert metrics_of(tmp_path / "e")["test/pair_accuracy"] == pytest.approx(0.5, abs=0.05)


def test_puzzles_of_noise_stay_at_chance(tmp_path):
    (root := tmp_path / "noise").mkdir()
    for n in range(500):
        Image.fromarray(torch.randint(256, (80, 80, 3)).byte().numpy()).save(root / f"{n}.bmp")
    command(
        "train",
        *TINY_JIGSAW,
        "experiment=jigsaw_folder",
        f"data.root={root}",
        "data.test=0.6",
        f"output={tmp_path / 'run'}",
    )
    assert metrics_of(tmp_path / "run")["test/position_accuracy"] == pytest.approx(1 / 9, abs=0.025)


def test_the_probe_during_pretraining(tmp_path):
    write_shades(tmp_path / "data")
    command(
        "train",
        *TINY_JIGSAW,
        "experiment=jigsaw_folder",
        f"data.root={tmp_path / 'data'}",
        "callbacks=probe",
        "trainer.max_steps=2",
        f"output={tmp_path}",
    )
    assert pd.read_csv(tmp_path / "metrics.csv")["val/probe_accuracy"].max() > 0.9


@pytest.mark.parametrize("kind", VOC_KINDS)
def test_transfer_works_from_alexnet(trained, tmp_path, kind):
    pretraining = [
        "experiment=jigsaw_demo",
        "backbone=alexnet",
        "backbone.stride=2",
        "data.batch_size=2",
        "trainer.max_epochs=0",
        "data.validation=0",
    ]
    command("train", *pretraining, *SHORT, f"output={tmp_path / 'a'}")
    root = trained(kind).parent
    settings = [
        f"experiment=transfer_{kind}",
        f"data.root={root}",
        f"pretrained={tmp_path / 'a/model.ckpt'}",
        *SHORT,
        "data.size=96",
        "data.batch_size=2",
    ]
    command("train", *settings, "backbone.frozen=true", "trainer.max_steps=2", f"output={tmp_path / 'b'}")
    before, after = (deepperm.load(tmp_path / name / "model.ckpt").backbone for name in "ab")
    assert (before.network[0].stride, after.network[0].stride) == ((2, 2), (4, 4))
    assert_close(after.state_dict(), before.state_dict())
    with pytest.raises(SystemExit, match="don't fit"):
        command("train", *settings, "backbone=small_cnn", f"output={tmp_path / 'c'}")


def test_parts_reuse_their_descriptors_and_can_be_refined(trained, tmp_path, monkeypatch):
    trained("parts")
    monkeypatch.setattr("deepperm.parts.Describer.__call__", lambda *_: pytest.fail("described again"))
    refine = ["model/solver=ipfp", "model.classifier.encoding=refined", "trainer.max_epochs=8", "optimizer.lr=0.02"]
    command("train", *TINY_PARTS, *refine, "trainer.precision=bf16-mixed", f"output={tmp_path}")
    assert weights_of(tmp_path)["model.adjustment"].abs().max() > 0
    assert metrics_of(tmp_path)["test/accuracy"] > 0.7


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("data.bach_size=3", "data.bach_size"),
        ("data.batch_size=many", "data.batch_size"),
        ("data.batch_size=3", "data.length"),
        ("optimizer.lr=fast", "optimizer.lr"),
        ("optimizer.lr=-1", "learning rate"),
        ("+model.head.depth=3", "model.head.*depth"),
        ("model.loss.temperature=0", "model.loss.*temperature"),
        ("experiment=rank_nothing", "rank_nothing"),
        ("trainer.devices=0", "trainer.devices"),
        ("trainer.num_nodes=2", "trainer.num_nodes"),
        ("trainer.precision=7", "trainer.*[Pp]recision"),
        ("seed=-1", "seed"),
        ("+trainer.overfit_batches=2", "data.batches_per_epoch"),
        ("keep=first", "keep"),
        ("model.schedule.decay=cos", "did you mean cosine"),
    ],
)
def test_a_wrong_override_is_one_line_and_leaves_nothing(tmp_path, override, named):
    with pytest.raises(SystemExit, match=named) as stopped:
        command("train", *TINY_DIGITS, override, f"output={tmp_path / 'run'}")
    assert "\n" not in str(stopped.value)
    assert not (tmp_path / "run").exists()


def test_a_folder_keeps_its_run(trained, capsys):
    folder = trained("ranking")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    command("train", *TINY_DIGITS, f"hydra.run.dir={folder}")
    assert "finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="seed=0, not 1"):
        command("train", *TINY_DIGITS, "seed=1", f"output={folder}")
    with pytest.raises(SystemExit, match="choose another output"):
        command("evaluate", f"checkpoint={folder / 'model.ckpt'}", f"output={folder}")
    assert before == {path: path.read_bytes() for path in folder.rglob("*.*")}


def choices(group):
    return sorted(str(path.relative_to(CONF / group).with_suffix("")) for path in (CONF / group).rglob("*.yaml"))


@pytest.mark.parametrize(
    "override", [f"{group}={name}" for group in ("experiment", "sweep", "trainer") for name in choices(group)]
)
def test_every_config_composes_from_our_building_blocks(override, capsys):
    command("train", override, "--cfg", "job", "--resolve")
    config = OmegaConf.to_container(OmegaConf.create(capsys.readouterr().out))
    assert not list(foreign_names([config["data"], config["model"]]))


def test_help_lists_the_experiments(capsys):
    with pytest.raises(SystemExit):
        command("train", "--help")
    text = capsys.readouterr().out
    assert all(word in text for word in ("rank_pubfig", "parts_folder", "data.root="))


@pytest.mark.parametrize(("name", "word"), [("train", "rank_pubfig"), ("evaluate", "devices"), ("predict", "input")])
def test_the_quick_help_is_hydras(name, word, capsys):
    texts = []
    for arguments in ["--help"], ["--help", "--help"]:  # Hydra answers all but the bare one
        with pytest.raises(SystemExit):
            command(name, *arguments)
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1]
    assert word in texts[0]


def test_scores_do_not_depend_on_the_batch(trained):
    model, images = deepperm.load(trained("ranking") / "model.ckpt"), Digits(count=20).splits["test"].images
    with torch.no_grad():
        assert_close(
            map_batches(model, images, 1, model.device), map_batches(model, images, 20, model.device), atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("sweep", [name for name in choices("sweep") if name not in ("seeds", "parts_solvers")])
def test_every_job_of_a_published_table_composes(sweep, tmp_path, monkeypatch):
    jobs = []
    monkeypatch.setattr(
        "deepperm.app.launch.job.run_job", lambda _, config: jobs.append(OmegaConf.to_container(config, resolve=True))
    )
    command("train", f"sweep={sweep}", "data.root=somewhere", f"output={tmp_path}")
    assert len({repr(job) for job in jobs}) == len(jobs) > 1
    assert {job["data"]["root"] for job in jobs} == {"somewhere"}
    assert {job["data"]["validation"] for job in jobs} == {0}
    steps = {job["model"]["discovery"]["solver"]["steps"] for job in jobs if "GFB" in str(job["model"])}
    assert steps <= ({1000, 2000} if "mit67" in sweep else {2000})
    assert all("vgg" in str(job["backbone"]) or "AlexNet" in str(job["backbone"]) for job in jobs)
