"""What the release of format 1 stored opens whole, and gives what it gave then."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.testing import assert_close

from tests.commands import (
    TINY_PROBE,
    command,
    files_of,
    metrics_of,
    refusal,
    scored_in,
    steps_of,
    stopped_at,
)
from tests.releases.runs import MODELS, UNFINISHED, assert_same_learned_weights, predictions, write_data
from tests.samples import picture

KEPT = Path(__file__).with_name("format_1")


@pytest.fixture(autouse=True)
def data(here):
    """It is all newer than the checkpoints, as a fresh copy is."""
    write_data(here)


def true_files(name, *splits):
    table = pd.read_csv(KEPT / name / "true_splits.csv")
    return set(table["file"][table["split"].isin(splits)])


def pictures(names):
    return {int(Path(name).stem) % 50 for name in names}


def evaluate(name, *changes):
    command("evaluate", f"checkpoint={KEPT / name / 'model.ckpt'}", "trainer=cpu", "output=scored", *changes)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_answers(name):
    predictions(KEPT / name / "model.ckpt").to_csv("answers.csv", index=False)
    now, then = pd.read_csv("answers.csv"), pd.read_csv(KEPT / name / "answers.csv")
    for column in {"boxes", "parts"} & set(then):
        for found, stored in zip(now.pop(column), then.pop(column), strict=True):
            pd.testing.assert_frame_equal(pd.DataFrame(json.loads(found)), pd.DataFrame(json.loads(stored)), atol=2e-3)
    pd.testing.assert_frame_equal(now, then, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_tested_on_its_own_test_images(name):
    evaluate(name)
    now = metrics_of("scored")
    then = {key.removeprefix("test/"): value for key, value in metrics_of(KEPT / name).items() if "test/" in key}
    if not name.startswith("jigsaw"):  # their test puzzles are cut in another way now
        assert {key: now.get(f"test_with_copies/{key}", now.get(f"test/{key}")) for key in then} == pytest.approx(
            then, abs=1e-4
        )
    if (KEPT / name / "true_splits.csv").exists():
        table, seen = pd.read_csv("scored/predictions.csv"), pictures(true_files(name, "train", "val"))
        assert set(table["file"]) == true_files(name, "test")
        copies = [pictures([file]) <= seen for file in table["file"]]
        assert list(table.get("seen_in_training", [False] * len(table))) == copies


def test_a_missing_file_shows_that_the_splits_cannot_be_made_again():
    Path("photos/c0/00.png").unlink()
    assert "its data has changed" in refusal("evaluate", f"checkpoint={KEPT / 'rank_position/model.ckpt'}")


def test_moved_data_is_split_as_it_was():
    shutil.move("photos", "moved")
    evaluate("parts_encodings", "data.root=moved")
    assert scored_in("scored") == true_files("parts_encodings", "test")


def test_other_data_is_scored_without_what_the_model_saw():
    shutil.copytree("photos", "more")
    picture(0).save("more/c0/new.png")
    evaluate("parts_encodings", "data.root=more")
    seen = pictures(true_files("parts_encodings", "train", "val"))
    unseen = {name for name in true_files("parts_encodings", "test") if not pictures([name]) <= seen}
    assert scored_in("scored") == unseen | {"c0/new.png"}


def unfinished_run(here, name="unfinished"):
    folder = shutil.copytree(KEPT / name, here / "run")
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace("DATA/", f"{here}/"))
    return folder


def test_in_its_run_folder_a_model_knows_its_test_images_though_the_data_has_changed(here):
    folder, stored = unfinished_run(here), torch.load(KEPT / "rank_position/model.ckpt")
    stored["config"]["data"] |= {"root": f"{here}/photos", "labels": f"{here}/levels.csv"}
    torch.save(stored, folder / "model.ckpt")
    shutil.copy(KEPT / "rank_position/metrics.json", folder)
    pd.DataFrame({"file": sorted(true_files("rank_position", "test"))}).to_csv(folder / "predictions.csv")
    picture(0).save("photos/c0/0.png")
    with Path("levels.csv").open("a") as table:
        table.write("\nc0/0.png,0,0")
    command("evaluate", "checkpoint=run/model.ckpt", "trainer=cpu", "output=scored")
    assert scored_in("scored") == true_files("rank_position", "test")
    Path("flat").mkdir()
    for path in Path("photos").rglob("*.png"):
        path.rename(Path("flat", path.name))
    shutil.rmtree("photos")
    Path("flat.csv").write_text(re.sub(r"c\d/", "", Path("levels.csv").read_text()))
    command(
        "evaluate", "checkpoint=run/model.ckpt", "trainer=cpu", "data.root=flat", "data.labels=flat.csv", "output=o"
    )
    assert scored_in("o") == {Path(name).name for name in true_files("rank_position", "test")}


def test_an_unfinished_run_is_refused_if_its_labels_are_newer(here):
    saved = time.time() + 1000
    os.utime(unfinished_run(here) / "last.ckpt", (saved, saved))
    os.utime("levels.csv", (saved + 1, saved + 1))
    assert "its data has changed since: " + str(here / "levels.csv") in refusal("train", *UNFINISHED, "output=run")
    assert "has changed since" in refusal("evaluate", "checkpoint=run/last.ckpt")


@pytest.mark.parametrize("moved", [False, True])
def test_a_probe_leaves_out_what_such_a_pretraining_saw(moved):
    root = shutil.move("photos", "moved") if moved else "photos"
    command(
        "train", *TINY_PROBE, f"data.root={root}", f"pretrained={KEPT / 'jigsaw_attention/model.ckpt'}", "output=run"
    )
    assert scored_in("run")
    assert not pictures(scored_in("run")) & pictures(true_files("jigsaw_attention", "train", "val"))


def test_the_unfinished_run_finishes_with_the_weights_that_it_would_have_had(here):
    folder = unfinished_run(here)
    stopped_at(10, *UNFINISHED, "output=run")
    assert "seed=0, not 1" in refusal("train", *UNFINISHED, "seed=1", "output=run")
    for _ in range(2):
        command("train", *UNFINISHED, "output=run")
    assert steps_of(folder) == list(range(1, 13))
    assert files_of(folder, "train") == true_files("rank_position", "train")
    assert_same_learned_weights(folder, KEPT / "rank_position")
    command("evaluate", "checkpoint=run/model.ckpt", "trainer=cpu", "output=scored")
    assert metrics_of("scored").items() <= metrics_of(folder).items()


def test_an_unfinished_part_classifier_ends_as_it_would_have(here, capsys):
    unfinished_run(here, "unfinished_parts")
    command("train", "resume=run")
    assert "Resuming" in capsys.readouterr().out
    expected = pd.read_csv(KEPT / "parts_refined/answers.csv")
    pd.testing.assert_frame_equal(predictions("run/model.ckpt"), expected, check_dtype=False, atol=1e-4)


def test_an_export_has_the_same_weights():
    command("export", f"checkpoint={KEPT / 'jigsaw_attention/model.ckpt'}", "output=now.safetensors")
    assert_close(load_file("now.safetensors"), load_file(KEPT / "backbone.safetensors"), atol=0, rtol=0)
    now, then = (safe_open(path, "pt").metadata() for path in ("now.safetensors", KEPT / "backbone.safetensors"))
    assert then.items() <= now.items()
