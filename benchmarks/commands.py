"""Each command on 1,000 and on 10,000 photos. The network is tiny, so that all else shows. Linux only."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import heading, row, time_command

COUNTS, CLASSES = (1000, 10_000), 10
TINY = "backbone.widths=[16,32] backbone.strides=[4,4] data.root={top}/photos"
STEPS = f"{TINY} trainer.max_epochs=1 data.batches_per_epoch=20"
TABLE = f"experiment=rank_table backbone=small_cnn data.labels={{top}}/labels.csv {STEPS}"
TRAINING = {
    "ranking": TABLE,
    "attention": f"{TABLE} model/head=attention",
    "jigsaw": f"experiment=jigsaw_folder {STEPS} backbone.grid=[2,2]",
    "probe": "experiment=transfer_probe data.root={top}/photos pretrained={top}/train_jigsaw/model.ckpt",
    "parts": f"experiment=parts_svm backbone=small_cnn ~backbone.stage {TINY}",
}


def write_classes(top: Path, count: int) -> None:
    """Smooth noise, a little brighter from class to class."""
    random = np.random.default_rng(0)
    for number in range(count):
        (folder := top / f"photos/{number % CLASSES}").mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 200, (16, 16, 3), np.uint8) + np.uint8(5 * (number % CLASSES))
        Image.fromarray(pixels).resize((128, 128)).save(folder / f"{number}.jpg")
    (top / "labels.csv").write_text("file,level\n" + "".join(f"{number}.jpg,{number}\n" for number in range(count)))


def main() -> None:
    columns = (f"{count:,}: {what}" for count in COUNTS for what in ("seconds", "MB"))
    heading("Commands after imports, by the number of photos", "model", "command", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        tops = [Path(scratch, str(count)) for count in COUNTS]
        for top, count in zip(tops, COUNTS, strict=True):
            write_classes(top, count)
        for name, settings in TRAINING.items():
            stored = f"checkpoint={{top}}/train_{name}/model.ckpt"
            commands = {"train": settings, "evaluate": stored, "predict": f"{stored} input={{top}}/photos"}
            for command, words in (commands | {"export": stored} if name == "jigsaw" else commands).items():
                suffix = ".safetensors" if command == "export" else ""
                words = f"{words} output={{top}}/{command}_{name}{suffix}".split()
                costs = [time_command(command, [word.format(top=top) for word in words], top / "cache") for top in tops]
                row(name, command, *(cell for seconds, peak in costs for cell in (f"{seconds:.1f}", round(peak))))
