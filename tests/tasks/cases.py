"""Every task at a tiny size, with a plain data set and with one of our DataModules."""

from functools import partial

import torch
from torch.utils.data import DataLoader, TensorDataset

from deepperm import data, tasks
from deepperm.assignment import LayoutSearch
from deepperm.nn import AttentionHead, FrameHead, NeighbourHead, SmallCNN
from deepperm.parts import CellDescriber, Discovery
from tests.samples import write_relative_attributes, write_shades, write_voc

CLASSES = ["dark", "middle", "light"]
PUZZLE = data.Puzzle(2, 2, cell=10, tile=8)
SEARCH = LayoutSearch(rounds=1)
NAMES = ["ranker", "jigsaw", "puzzle", "sequencer", "parts"]
NAMES += ["probe", "fine_tuner", "classifier", "detector", "segmenter"]


def network(**options):
    return SmallCNN(widths=[8], strides=[2], **options)


def make_task(name, **facts):
    if name not in ("ranker", "jigsaw", "puzzle", "sequencer"):
        facts = {"classes": CLASSES} | facts
    match name:
        case "ranker":
            return tasks.Ranker(network(), **{"length": 3, "evaluation_sequences": 50} | facts)
        case "jigsaw":
            return tasks.Jigsaw(network(), partial(AttentionHead, layers=1, hidden=8), **{"puzzle": PUZZLE} | facts)
        case "puzzle":
            neighbours = partial(NeighbourHead, hidden=8, pair_hidden=8)
            return tasks.PuzzleSolver(network(), neighbours, search=SEARCH, **{"puzzle": PUZZLE} | facts)
        case "sequencer":
            return tasks.Sequencer(network(), partial(FrameHead, cells=3, hidden=8), search=SEARCH, **facts)
        case "parts":
            describer = CellDescriber(size=12)
            return tasks.PartClassifier(
                network(frozen=True), describer=describer, discovery=Discovery(parts=2), **facts
            )
        case "probe":
            return tasks.Probe(network(), size=16, **facts)
        case "fine_tuner":
            return tasks.FineTuner(network(), control=network(), **facts)
        case "classifier":
            return tasks.Classifier(network(), **facts)
        case "detector":
            return tasks.Detector(network(), depth=8, hidden=8, proposals=8, **{"size": 32} | facts)
        case "segmenter":
            return tasks.Segmenter(network(), hidden=4, **facts)


def as_lists(examples):
    return tuple(zip(*examples, strict=True))


def make_loader(name, count=19, seed=0, batch_size=6, **options):
    """Float images that are as bright as their class, as torchvision's ToTensor gives them."""
    labels = torch.arange(count) % 3
    noise = torch.rand(count, 3, 24, 24, generator=torch.Generator().manual_seed(seed))
    images = 0.3 * labels.view(-1, 1, 1, 1) + 0.3 * noise
    if name == "detector":
        objects = [{"boxes": torch.tensor([[2.0, 2, 20, 20]]), "labels": label[None] + 1} for label in labels]
        return DataLoader(list(zip(images, objects, strict=True)), batch_size, collate_fn=as_lists, **options)
    if name == "sequencer":
        images = torch.stack([images.roll(shift, 3) for shift in range(3)], 1)
    if name == "segmenter":
        labels = labels.view(-1, 1, 1).expand(-1, 24, 24)
    return DataLoader(TensorDataset(images, labels), batch_size, **options)


def make_datamodule(name, folder):
    match name:
        case "ranker":
            root = str(write_relative_attributes(folder))
            return data.RelativeAttributes(root, 8, length=3, batch_size=12, evaluation_sequences=50)
        case "sequencer":
            write_shades(folder, classes=9, count=4)
            return data.SequenceFolder(str(folder), 12, length=3, batch_size=2, copies="exact")
        case "jigsaw" | "puzzle" | "parts" | "probe" | "fine_tuner":
            write_shades(folder)
            if name == "puzzle":
                return data.PuzzleFolder(str(folder), PUZZLE, batch_size=6, turn=True, zoom=2)
            if name == "jigsaw":
                return data.JigsawFolder(str(folder), PUZZLE, batch_size=6)
            if name == "fine_tuner":
                return data.ClassFolders(str(folder), size=12, augment=data.Augment(flip=True), batch_size=6)
            return data.ClassFolders(str(folder), batch_size=6)
    kinds = {"classifier": data.VOCClassification, "detector": data.VOCDetection, "segmenter": data.VOCSegmentation}
    return kinds[name](str(write_voc(folder, count=8)), 32, batch_size=2, validation=0.3, copies="exact")
