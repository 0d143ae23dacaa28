"""The package as users get it: from a wheel or a git URL, used outside the checkout.

Each install has an environment of its own, which borrows only the dependencies from this one.
"""

import shutil
import site
import sys

import pytest

from tests.commands import ROOT, TINY_DIGITS, metrics_of, process

pytestmark = pytest.mark.slow
BACKBONE = """
from torch import nn
from deepperm.nn import Backbone

class Mine(Backbone):
    def __init__(self, depth=16, **options):
        super().__init__(nn.Sequential(nn.Conv2d(3, depth, 3), nn.ReLU()), depth, **options)
"""
FILES = {
    "my_backbone.py": BACKBONE,
    "conf/backbone/mine.yaml": "_target_: my_backbone.Mine\ngrid: [1, 3]\n",
    "conf/experiment/mine.yaml": (
        "# @package _global_\ndefaults:\n  - override /backbone: mine\n\n"
        "data: {batches_per_epoch: 3}\ntrainer: {max_epochs: 1}\n"
    ),
}


def install(folder, source):
    process(sys.executable, "-m", "venv", "--without-pip", folder)
    # A plain path, unlike a site folder, doesn't bring the editable install along.
    (next(folder.glob("lib/*/site-packages")) / "dependencies.pth").write_text(site.getsitepackages()[0])
    process(folder / "bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed", source, cwd=folder)
    assert str(folder) in process(folder / "bin/python", "-c", "import deepperm; print(deepperm.__file__)", cwd=folder)
    return folder / "bin"


def test_the_wheel(tmp_path):
    process(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    commands = install(tmp_path / "env", next(tmp_path.glob("*.whl")))
    packaged = next(tmp_path.glob("env/lib/*/site-packages/deepperm/conf"))
    assert {p.relative_to(packaged) for p in packaged.rglob("*.yaml")} == {
        p.relative_to(ROOT / "conf") for p in (ROOT / "conf").rglob("*.yaml")
    }
    process(commands / "deepperm-train", "output=default", cwd=tmp_path)
    assert metrics_of(tmp_path / "default")["test/kendall_tau"] >= 0.9
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    process(commands / "deepperm-train", "--config-dir", "conf", "experiment=mine", "output=mine", cwd=tmp_path)
    assert "trust" in process(commands / "deepperm-eval", "checkpoint=mine/model.ckpt", cwd=tmp_path, status=1)
    process(commands / "deepperm-eval", "checkpoint=mine/model.ckpt", "trust=true", "output=again", cwd=tmp_path)
    assert metrics_of(tmp_path / "again").items() <= metrics_of(tmp_path / "mine").items()


def test_a_git_url(tmp_path):
    source = tmp_path / "source"
    for name in "deepperm", "conf":
        shutil.copytree(ROOT / name, source / name, ignore=lambda *_: ["__pycache__"])
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "test"],
    ):
        process("git", *step, cwd=source)
    commands = install(tmp_path / "env", f"git+{source.as_uri()}")
    process(commands / "deepperm-train", *TINY_DIGITS, "output=run", cwd=tmp_path)
    assert "test/kendall_tau" in metrics_of(tmp_path / "run")
