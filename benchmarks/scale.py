"""Prediction on many photos, and the start of training on large folders. Linux only."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import torch

import deepperm
from benchmarks.puzzles import write_photos
from benchmarks.timing import TRAIN, best_seconds, heading, row, time_command


def prediction(top: Path) -> None:
    for count in 1000, 10_000:
        (top / str(count)).mkdir()
        write_photos(top / str(count), (256, 256), count)
    (top / "labels.csv").write_text("file,level\n" + "".join(f"{number}.jpg,{number}\n" for number in range(40)))
    settings = ["experiment=rank_table", "backbone=resnet18", "backbone.pretrained=false", "trainer.max_epochs=0"]
    paths = [f"data.root={top}/1000", f"data.labels={top}/labels.csv", f"output={top}/run"]
    subprocess.run([*TRAIN, *settings, *paths], check=True, capture_output=True)
    backbone, images = deepperm.load(top / "run/model.ckpt").backbone, torch.zeros(32, 3, 112, 112, dtype=torch.uint8)
    with torch.no_grad():
        bare = 10 * len(images) / best_seconds(lambda: [backbone(images) for _ in range(10)], 2)
    title = f"`deepperm-predict` after imports: 256×256 JPEGs, ResNet-18 at 112. The backbone does {bare:.0f} a second"
    heading(title, "photos", "seconds", "a second", "of the bare backbone", "peak MB")
    for count in 1000, 10_000:
        words = [f"checkpoint={top}/run/model.ckpt", f"input={top}/{count}", f"output={top}/out{count}"]
        seconds, peak = time_command("predict", words, top / "cache")
        row(f"{count:,}", f"{seconds:.1f}", round(count / seconds), f"{count / seconds / bare:.0%}", round(peak))


def first_step(settings: list[str], output: Path, cache: Path) -> tuple[float, int]:
    """The seconds from the command to its first step, and the MB of all its processes soon after."""
    log, start = output / "metrics.csv", time.perf_counter()
    command = [*TRAIN, *settings, "trainer.log_every_n_steps=1", f"output={output}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"DEEPPERM_CACHE": str(cache)}) as run:
        while not log.exists() and run.poll() is None:
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        time.sleep(3)
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
        memory = sum(member.memory_full_info().pss for member in family) >> 20
        run.terminate()
    return seconds, memory


def checks(top: Path) -> None:
    (top / "photos").mkdir()
    write_photos(top / "photos", (256, 256), 25_000)
    (top / "labels.csv").write_text("file,level\n" + "".join(f"{k}.jpg,{k % 50}\n" for k in range(25_000)))
    heading("Seconds to the first step on 25,000 photos of 256×256", "experiment", "first run", "a later run")
    table = [f"data.labels={top}/labels.csv", "backbone.pretrained=false"]
    for name, changes in {"jigsaw_folder": [], "rank_table": table}.items():
        settings = [f"experiment={name}", f"data.root={top}/photos", *changes]
        row(f"`{name}`", *(f"{first_step(settings, top / f'{name}{k}', top / name)[0]:.1f}" for k in range(2)))


def large_folder(top: Path) -> None:
    """The names are links to 1,300 photos."""
    (top / "photos").mkdir()
    write_photos(top / "photos", (64, 64), 1300)
    for number in range(1000):
        shutil.copytree(top / "photos", top / f"many/n{number:08}", copy_function=os.link)
    heading("Jigsaw training on 1.3 million names", "workers", "seconds to the first step", "MB over all processes")
    for workers in 0, 4:
        settings = ["experiment=jigsaw_folder", f"data.root={top}/many", f"data.workers={workers}"]
        seconds, memory = first_step(settings, top / f"run{workers}", top / f"cache{workers}")
        row(workers, round(seconds), memory)


def main() -> None:
    for measure in prediction, checks, large_folder:
        with tempfile.TemporaryDirectory() as top:
            measure(Path(top))
