import functools
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from deepperm.app.launch.processes import reserved_port
from deepperm.data.datasets.demo_scenes import demo_scenes
from tests.commands import TINY, TINY_VOC, VOC_KINDS, command
from tests.samples import write_pictures, write_table, write_voc

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The long tests come first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not (item.path.parent == Path(__file__).parent or item.path.parent.name == "app"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def scratch_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def settings_of(request):
    """Gives the settings of a short run of each kind, and writes any data that it needs into a folder."""

    def settings(kind, folder):
        if kind in TINY:
            return TINY[kind]
        start = f"pretrained={request.getfixturevalue('trained')('jigsaw') / 'model.ckpt'}"
        if kind in VOC_KINDS:
            return [f"experiment=transfer_{kind}", f"data.root={write_voc(folder)}", *TINY_VOC, start]
        return ["experiment=transfer_probe", f"data.root={demo_scenes()}", "model.size=32", "trainer=cpu", start]

    return settings


@pytest.fixture(scope="session")
def trained(tmp_path_factory, settings_of):
    """Gives the folder of a short run of each kind, with any `changes`, made when first asked for."""

    @functools.cache
    def folder(kind, *changes):
        top = tmp_path_factory.mktemp(kind)
        command("train", *settings_of(kind, top), *changes, f"output={top / 'run'}")
        return top / "run"

    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def port():
    """For processes to meet at. No other test's connection can take it first."""
    with reserved_port() as number:
        yield number


@pytest.fixture
def labelled(here):
    """The files that TINY_TABLE names. Gives the table's rows, whose labels have nothing to do with the pictures."""
    rows = [(f"{n}.png", n * 7 % 10, n * 11 % 13) for n in range(60)]
    write_pictures(here / "photos", [name for name, *_ in rows])
    write_table(here / "labels.csv", "file,a,b", *rows)
    return rows
