import itertools
import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, interpolate
from torch.testing import assert_close

from deepperm import linear_assignment, sinkhorn
from deepperm.assignment import permutation_matrix
from deepperm.errors import UserError
from deepperm.nn import (
    AlexNet,
    AttentionHead,
    LexicalHead,
    OneStepLoss,
    PositionHead,
    ScoreHead,
    SigmoidLoss,
    SinkhornLoss,
    SmallCNN,
    Timm,
)
from deepperm.nn.detector import faster_rcnn
from deepperm.nn.masks import pixel_loss
from deepperm.nn.probe import fit_probe
from deepperm.nn.saliency import saliency
from deepperm.nn.window_sort import window_sort

RESNET, VIT = partial(Timm, "resnet10t", False), partial(Timm, "vit_tiny_patch16_224", False)


@pytest.mark.parametrize(
    "make", [SmallCNN, AlexNet, RESNET, partial(RESNET, stage=-2), partial(RESNET, fully_connected=True), VIT]
)
def test_the_backbone_contract(make):
    backbone, images = make(grid=(2, 1)), torch.randint(256, (2, 3, 64, 80), dtype=torch.uint8)
    backbone(images).sum().backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters() if parameter.requires_grad)
    assert backbone.eval()(images).shape == (2, backbone.width)
    assert backbone.feature_map(images).shape[1] == backbone.channels
    assert_close(backbone(images), backbone(images / 255), atol=1e-4, rtol=1e-4)


def test_a_frozen_backbone_never_changes():
    backbone = SmallCNN(frozen=True)
    before = backbone.fingerprint()
    assert not backbone(torch.rand(2, 3, 16, 16)).requires_grad
    backbone.train()(torch.rand(2, 3, 16, 16))
    assert backbone.fingerprint() == before != SmallCNN(frozen=True).fingerprint()


@pytest.mark.parametrize(
    "make", [PositionHead, partial(AttentionHead, layers=2), ScoreHead, partial(LexicalHead, cells=2)]
)
def test_heads_are_equivariant(make):
    head, cycle = make(6, 4, 3), [1, 2, 3, 0]
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    items = head.embed(torch.randn(8, 6)).unflatten(0, (2, 4))
    assert head(items).shape == (2, 3, 4, 4)
    assert_close(head(items[:, cycle]), head(items)[:, :, cycle])


@pytest.mark.parametrize("length", [2, 11])
def test_the_score_head_sorts_any_length(length):
    head = ScoreHead(6, 5)
    items = head.embed(torch.randn(length, 6))
    assert torch.equal(linear_assignment(head(items[None]))[0, 0], head.image_scores(items)[:, 0].argsort().argsort())


@given(st.integers(0, 999), st.integers(1, 3))
def test_lexical_chances_match_enumeration(seed, cells):
    head = LexicalHead(cells, 3, codes=3, cells=cells)
    items = torch.randn(3, 1, cells, 3, generator=torch.Generator().manual_seed(seed)).softmax(3)
    words = list(itertools.product(range(3), repeat=cells))
    chances = torch.tensor([[math.prod(own[0, range(cells), word].tolist()) for word in words] for own in items])
    outcomes = torch.tensor([[(a > b) - (a < b) for b in words] for a in words])
    pairs = torch.stack([chances @ (outcomes == sign).float() @ chances.T for sign in (-1, 0, 1)], 2)
    assert_close(head.compare(items[[0, 0]], items[[1, 2]])[:, 0].exp(), pairs[0, 1:], atol=1e-5, rtol=0)
    a, b = pairs[0, 1:] @ torch.tensor([0, 0.5, 1])
    expected = torch.stack([(1 - a) * (1 - b), a + b - 2 * a * b, a * b])
    assert_close(head(items[None])[0, 0, 0].exp(), expected, atol=1e-5, rtol=0)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=2, max_size=12, unique=True))
def test_the_lexical_head_sorts_as_python_sorts_tuples(words):
    head, items = LexicalHead(3, 5, codes=5, cells=3), torch.eye(5)[torch.tensor(words)][:, None]
    ranks = [sorted(words).index(word) for word in words]
    assert linear_assignment(head(items[None]))[0, 0].tolist() == ranks
    assert head.image_scores(items)[:, 0].argsort().argsort().tolist() == ranks


@pytest.mark.parametrize(
    ("head", "low", "high"), [(PositionHead(1, 3), [9.0, 0, 0], [0.0, 9, 0]), (ScoreHead(1, 3), [0.0], [2.0])]
)
def test_comparisons(head, low, high):
    beliefs = head.compare(torch.tensor([low, high]), torch.tensor([high, low]))[:, 0].exp()
    assert beliefs.argmax(1).tolist() == [0, 2]
    assert_close(beliefs.sum(1), torch.ones(2))


def test_losses_without_ties_are_the_papers():
    scores, ranks = torch.randn(3, 4, 4), torch.rand(3, 4).argsort(1)
    truth = permutation_matrix(ranks)
    assert_close(SinkhornLoss()(scores, ranks), -(sinkhorn(scores, 1, 10).log() * truth).sum() / 12)
    assert_close(SigmoidLoss()(scores, ranks), 4 * binary_cross_entropy_with_logits(scores, truth))


@pytest.mark.parametrize("loss", [SinkhornLoss(), SigmoidLoss()])
def test_ties_and_gaps_cost_nothing(loss):
    swapped = (60 * permutation_matrix(torch.tensor([[1, 0, 2]])) - 30).requires_grad_()
    assert loss(swapped, torch.tensor([[1, 1, 2]])) < 1e-6
    scores, levels = torch.randn(3, 3, 3, requires_grad=True), torch.tensor([[0, 2, 1], [5, 5, 5], [1, torch.nan, 0]])
    assert_close(loss(scores, levels), loss(scores[:1], levels[:1]))
    assert loss(scores[1:], levels[1:]) == 0
    assert torch.autograd.grad(loss(scores, levels), scores)[0][1:].abs().sum() == 0


@given(st.integers(1, 300), st.integers(2, 8))
def test_the_window_sorts_with_a_perfect_judge(count, length):
    values = torch.randperm(count, generator=torch.Generator().manual_seed(count))
    ranks = window_sort(count, length, lambda windows: values[windows].argsort(1).argsort(1), passes=64)
    assert torch.equal(ranks, values)


def test_saliency_is_where_the_model_looks():
    heat = saliency(lambda images: images[:, :, :5, :5].sum(), torch.full((1, 3, 20, 20), 9, dtype=torch.uint8))
    assert heat[0, 1, 1] == pytest.approx(1)
    assert heat[0, 10:].max() == 0


@pytest.mark.parametrize("classes", [2, 3])
def test_the_probe_undoes_scale_and_offset(classes):
    labels = torch.arange(90) % classes
    features = (6 * torch.eye(classes, 4)[labels] + torch.randn(90, 4)) * torch.tensor([0.1, 1, 10, 1]) + 50
    layer = fit_probe(features[:30], labels[:30], (features[30:60], labels[30:60]))
    assert torch.equal(layer(features[60:]).argmax(1), labels[60:])


@given(st.lists(st.integers(1, 7), min_size=2, max_size=2), st.lists(st.integers(4, 30), min_size=2, max_size=2))
def test_the_pixel_loss_is_cross_entropy_on_enlarged_logits(cells, pixels):
    logits, masks = torch.randn(3, 4, *cells, requires_grad=True), torch.randint(5, (3, *pixels))
    expected = cross_entropy(interpolate(logits, pixels, mode="bilinear"), masks, ignore_index=4)
    with torch.autocast("cpu"):
        loss = pixel_loss(logits, masks.byte(), 4)
    assert_close([loss, *torch.autograd.grad(loss, logits)], [expected, *torch.autograd.grad(expected, logits)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(Timm, "resnet5o"), "no model with the name 'resnet5o': did you mean resnet50"),
        (partial(Timm, "?"), "list_models"),
        (partial(Timm, "resnet18.a1_in1"), "did you mean resnet18.a1_in1k"),
        (partial(Timm, "resnet200"), "no weights for 'resnet200'"),
        (partial(RESNET, stage=5), "backbone.stage must be null or from -5 to 4"),
        (partial(VIT, stage=-13), "backbone.stage must be null or from -12 to 11"),
        (partial(SmallCNN, [4], [1, 2]), "equally long"),
        (partial(SmallCNN, [4], [0]), "positive numbers"),
        (partial(SmallCNN, [], []), "positive numbers"),
        (partial(SmallCNN, grid=[2]), "grid must be"),
        (partial(AlexNet, stride=0), "stride must be"),
        (partial(ScoreHead, 6, 2, cells=4), "doesn't divide"),
        (partial(ScoreHead, 6, 2, cells=0), "doesn't divide"),
        (partial(LexicalHead, 6, 2, codes=1), "codes must be"),
        (partial(AttentionHead, 6, 2, layers=1, hidden=8, heads=3), "multiple of heads"),
        (lambda: faster_rcnn(SmallCNN(), 2, 64, depth=12), "multiple of 8"),
        (lambda: faster_rcnn(SmallCNN(), 2, 64, proposals=0), "at least 1"),
    ],
)
def test_a_bad_setting_is_a_user_error(make, message):
    with pytest.raises(UserError, match=message):
        make()


def test_a_model_that_timm_cannot_cut_is_named(monkeypatch):
    monkeypatch.delattr("timm.models.ResNet.forward_intermediates")
    with pytest.raises(UserError, match="can't cut resnet10t"):
        RESNET(stage=-2)


@pytest.mark.parametrize(
    ("name", "stage", "width"),
    [("resnet10t", -2, 512), ("mobilenetv3_small_050", -2, 1024), ("vit_tiny_patch16_224", 3, 2 * 192)],
)
def test_the_last_layer_is_that_of_the_uncut_network(name, stage, width):
    cut, images = Timm(name, False, frozen=True, stage=stage), torch.rand(2, 3, 224, 224)
    vectors, classifier_input = cut.last_layer(images), cut.network(cut.normalise(images))
    assert vectors.shape == (2, width)
    assert_close(vectors[:, : classifier_input.shape[1]], classifier_input)


def test_the_input_size_is_the_published_one_unless_set():
    assert (RESNET().input_size, RESNET().crop_share) == (176, 0.875)
    assert VIT(size=96).input_size == 96


def test_a_transformers_saliency_is_at_the_patch_that_counts():
    backbone = Timm("vit_tiny_patch16_224", pretrained=False, size=64, frozen=True)
    images = torch.rand(2, 3, 64, 80)
    heat = saliency(lambda pixels: backbone.feature_map(pixels)[:, :7, 1, 3].sum(), images, backbone)
    assert heat.shape == (2, 64, 80)
    assert (heat[:, 16:32, 48:64].amax((1, 2)) == 1).all()
    assert (heat == 0).float().mean() >= 0.5


def test_the_released_models_loss():
    scores, levels = torch.randn(4, 4), torch.tensor([2, 0, 3, 1])
    plan = scores.exp() / scores.exp().sum() + 0.01
    plan = plan / plan.sum(1, keepdim=True) + 0.01
    plan = plan / plan.sum(0)
    assert_close(OneStepLoss(0.01)(scores, levels), -plan[range(4), levels].log().mean())
