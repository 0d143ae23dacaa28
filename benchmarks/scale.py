"""Prediction on many photos, and the start of training on a very large folder. Linux only."""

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


def large_folder(top: Path) -> None:
    for number in range(1000):
        (top / f"many/n{number:08}").mkdir(parents=True)
        write_photos(top / f"many/n{number:08}", (64, 64), 1300)
    heading("Jigsaw training on 1.3 million names", "workers", "seconds to the first step", "MB over all processes")
    for workers in 0, 4:
        settings = ["experiment=jigsaw_folder", "trainer.log_every_n_steps=1", f"data.workers={workers}"]
        log, start = top / f"run{workers}/metrics.csv", time.perf_counter()
        with subprocess.Popen(
            [*TRAIN, *settings, f"data.root={top}/many", f"output={log.parent}"], stdout=subprocess.DEVNULL
        ) as run:
            while not log.exists() and run.poll() is None:
                time.sleep(0.1)
            seconds = time.perf_counter() - start
            time.sleep(5)
            family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
            row(workers, round(seconds), sum(member.memory_full_info().pss for member in family) >> 20)
            run.terminate()


def main() -> None:
    for measure in prediction, large_folder:
        with tempfile.TemporaryDirectory() as top:
            measure(Path(top))
