"""The runs that are kept from each release: a tiny model of every task and head, and an unfinished run folder.

At a release, `python -m tests.releases.runs FOLDER [MODEL ...]` stores them. Their paths are made
relative to the folder of `write_data`, which gives the same pictures each time. The bytes of `photos` are kept too.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from torch.testing import assert_close

import deepperm
from tests.commands import SHORT, command, weights_of
from tests.samples import write_voc

NETWORK = "backbone=small_cnn backbone.widths=[4,8] backbone.strides=[2,2]"
STEPS = "data.batches_per_epoch=6 trainer.max_epochs=2"
DIGITS = f"{STEPS} backbone.widths=[4,4,4,4] +data.count=50 data.evaluation_sequences=50 data.batch_size=20"
TABLE = f"experiment=rank_table data.root=photos {NETWORK} {STEPS} data.size=16 data.evaluation_sequences=50"
JIGSAW = f"experiment=jigsaw_folder {NETWORK} {STEPS} backbone.grid=[2,2] data.puzzle.cell=10 data.puzzle.tile=8"
SMALL_CONCAT = "model/head=concat model.head.hidden=8 model.head.item=4"
PARTS = (
    "experiment=parts_svm data.root=photos model.describer.size=64 model.describer.regions.count=16 "
    "model.discovery.parts=2 model.discovery.capacity=2"
)
SMALL_PARTS = f"{PARTS} {NETWORK} ~backbone.stage"
VOC = f"data.root=VOCdevkit {NETWORK} pretrained=random data.size=64 data.batch_size=2 trainer.max_epochs=2"
MODELS = {
    "rank_lexical": DIGITS,
    "rank_symbols": f"{DIGITS} model/head=symbols model/loss=sharp",
    "rank_position": f"{TABLE} data.labels=levels.csv",
    "rank_score": f"{TABLE} data.labels=comparisons.csv model/head=score",
    "rank_attention": f"{TABLE} data.labels=levels.csv model/head=attention model.head.hidden=8 model.head.layers=1",
    "rank_concat": f"{TABLE} data.labels=levels.csv {SMALL_CONCAT} model/loss=sigmoid",
    "jigsaw_attention": f"{JIGSAW} data.root=photos model.head.hidden=8 model.head.layers=1",
    "jigsaw_concat": f"{JIGSAW} data.root=pooled {SMALL_CONCAT}",
    "jigsaw_position": f"{JIGSAW} data.root=two model/head=position",
    "parts": f"{PARTS} backbone.name=test_resnet backbone.pretrained=false",
    "parts_encodings": f"{SMALL_PARTS} model.classifier.encoding=bop+sbop+cop+pcop+wcop",
    "parts_refined": f"{SMALL_PARTS} model.classifier.encoding=refined trainer.max_epochs=1",
    "probe": f"experiment=transfer_probe data.root=two {NETWORK} pretrained=random model.size=16",
    "classification": f"experiment=transfer_classification {VOC}",
    "detection": f"experiment=transfer_detection {VOC} +model.depth=8 +model.hidden=8 model.threshold=0.05",
    "segmentation": f"experiment=transfer_segmentation {VOC} +model.hidden=4",
}
UNFINISHED = [*SHORT, *MODELS["rank_position"].split(), "callbacks.save_minutes=0"]


def write_data(top):
    """60 pictures in three classes and three layouts. The last ten are smaller copies of the first ten."""
    generator = torch.Generator().manual_seed(0)
    cells = [torch.randint(160, (6, 6, 3), generator=generator) + 40 * (n % 3) for n in range(50)]
    names = [f"c{n % 50 % 3}/{n:02}.png" for n in range(60)]
    for n, name in enumerate(names):
        side = 48 if n < 50 else 36
        picture = Image.fromarray(cells[n % 50].byte().numpy()).resize((side, side), Image.Resampling.NEAREST)
        held_out = 30 <= n < 45
        for folder in "photos", f"two/{('train', 'val')[held_out]}", f"pooled/{('Training', 'Testing')[held_out]}":
            (top / folder / name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(top / folder / name)
    (top / "new").mkdir()
    for n in range(5):
        Image.fromarray(torch.randint(256, (30, 30, 3), generator=generator).byte().numpy()).save(top / f"new/{n}.png")
    levels = [f"{name},{name[1]},{n * 7 % 11}" for n, name in enumerate(names)]
    (top / "levels.csv").write_text("\n".join(["file,light,other", *levels]))
    pairs = [f"{a},{b},light,{'first' if a > b else 'second'}" for a in names[::2] for b in names[1::2] if a[1] != b[1]]
    (top / "comparisons.csv").write_text("\n".join(["first,second,attribute,more", *pairs]))
    write_voc(top, count=8)


def predictions(checkpoint):
    """The answers for the folder `new`, with each mask as its sum."""
    table = deepperm.load(checkpoint).predict("new").drop(columns="other_evidence", errors="ignore")
    return table.assign(mask=[int(mask.sum()) for mask in table["mask"]]) if "mask" in table else table


def assert_same_learned_weights(folder, kept):
    """A ranker now also has a map to values, and a switch."""
    weights = weights_of(folder)
    del weights["values._extra_state"], weights["mirroring._extra_state"]
    assert_close(weights, weights_of(kept), atol=1e-4, rtol=1e-3)


def store(kept, names):
    def stop(self, trainer, *_):
        if trainer.global_step == 8:
            raise KeyboardInterrupt

    def keep_checkpoint(source, target):
        stored = torch.load(source)
        data = stored["config"]["data"]
        data |= {key: os.path.relpath(data[key]) for key in ("root", "labels") if key in data}
        torch.save(stored, target)

    write_data(Path.cwd())
    for name in names:
        command("train", *SHORT, *MODELS[name].split(), f"output=runs/{name}")
        (kept / name).mkdir(parents=True)
        keep_checkpoint(f"runs/{name}/model.ckpt", kept / name / "model.ckpt")
        shutil.copy(f"runs/{name}/metrics.json", kept / name)
        predictions(kept / name / "model.ckpt").to_csv(kept / name / "answers.csv", index=False)
        shutil.copy(f"runs/{name}/splits.csv", kept / name / "true_splits.csv")
    shutil.make_archive(kept / "photos", "gztar", base_dir="photos")
    command("export", "checkpoint=runs/jigsaw_attention/model.ckpt", f"output={kept / 'backbone.safetensors'}")
    with patch("deepperm.app.callbacks.TrainingMonitor.on_train_batch_start", stop), suppress(SystemExit):
        command("train", *UNFINISHED, "output=runs/unfinished")
    folder = shutil.copytree("runs/unfinished", kept / "unfinished")
    keep_checkpoint(folder / "last.ckpt", folder / "last.ckpt")
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace(f"{Path.cwd()}/", "DATA/"))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store(target, sys.argv[2:] or MODELS)
