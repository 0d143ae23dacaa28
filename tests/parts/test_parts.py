from functools import partial

import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.svm import SVC
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from deepperm.assignment import GFB, IPFP, ISA, Hungarian, PartProblem
from deepperm.data.datasets.demo_scenes import demo_scenes
from deepperm.data.images.reading import read_image
from deepperm.errors import UserError
from deepperm.nn import AlexNet, Backbone, SmallCNN, Timm
from deepperm.parts import (
    Baseline,
    Describer,
    Descriptors,
    Discovery,
    PartModel,
    RandomSquares,
    SelectiveSearch,
    Whitening,
    encodings,
    moments,
)
from deepperm.parts.descriptors import pool_boxes

SOLVERS = [Hungarian(), IPFP(), ISA(), ISA(harden=True), GFB(), GFB(rho=1e-3)]


def planted(images=20, regions=30, depth=32, parts=4):
    """Positives with each part at a known place, and four times as many images of clutter alone."""
    descriptors, prototypes = torch.randn(5 * images, regions, depth), 1.6 * torch.randn(parts, depth)
    places = torch.rand(images, regions).argsort(1)[:, :parts]
    descriptors[torch.arange(images)[:, None], places] += prototypes
    return (
        descriptors[:images] + 1,
        descriptors[images:] + 1,
        places,
        Whitening.from_moments(moments(descriptors + 1), 1.0),
    )


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_planted_parts_are_recovered(solver):
    positives, negatives, places, whitening = planted()
    problem = PartProblem((positives - whitening.mean) @ whitening.matrix, torch.zeros(32))
    found = solver(problem, Discovery(parts=4, clusters=6).initialise(problem, negatives, whitening)).matching.argmax(2)
    agreement = (found[:, :, None] == places[:, None, :]).float().mean(0)
    assert agreement.amax(0).mean() >= 0.95


def test_models_are_lda_classifiers_and_leave_their_image_out():
    positives, negatives, places, whitening = planted()
    every = torch.cat([positives, negatives]).flatten(0, 1).double()
    covariance = every.T.cov(correction=0)
    precision = (covariance + covariance.diag().mean() * torch.eye(32)).inverse()
    matched = positives[torch.arange(20)[:, None], places].double()
    for centre in True, False:
        parts = Discovery(Hungarian(), parts=4, clusters=6, centre=centre)(positives, negatives, whitening)
        for ours, chosen in (parts.models, matched), (parts.held_out[0], matched[1:]):
            expected = (chosen.mean(0) - every.mean(0)) @ precision
            assert torch.cdist(expected.float(), ours).amin(1).max() < 1e-2


def test_absent_parts_do_not_dilute_their_model():
    positives, negatives, _, whitening = planted()
    some = torch.cat([positives, negatives[:5]])
    lengths = [
        Discovery(IPFP(), 4, absence=a, clusters=6)(x, negatives, whitening).models.norm().item()
        for x, a in ((positives, 0), (some, 0.2), (some, 0))
    ]
    assert lengths[1] == pytest.approx(lengths[0], rel=0.01)
    assert lengths[2] < 0.9 * lengths[0]


def test_degenerate_classes():
    positives, negatives, _, whitening = planted()
    alone = Discovery(parts=4)(positives[:1], negatives, whitening)
    assert_close(alone.held_out[0], alone.models)
    assert alone.models.isfinite().all()
    with pytest.raises(ValueError, match="don't fit in 30 regions"):
        Discovery(parts=31)(positives, negatives, whitening)
    flat = moments([torch.randn(3, 8)])
    assert Whitening.from_moments(flat, 0.1).matrix.isfinite().all()
    with pytest.raises(UserError, match="singular: raise ridge"):
        Whitening.from_moments(flat, 0)
    with pytest.raises(UserError, match="same descriptor"):
        Whitening.from_moments(moments([torch.ones(5, 8)]), 1)


def test_pooling_is_the_mean_over_the_box():
    feature_map, corners = torch.randn(5, 3, 4), torch.tensor([[0, 0, 40, 30], [3, 7, 21, 12], [38, 1, 39, 2]])
    fine = feature_map.repeat_interleave(10, 1).repeat_interleave(10, 2)
    expected = torch.stack([fine[:, y0:y1, x0:x1].mean((1, 2)) for x0, y0, x1, y1 in corners])
    assert_close(pool_boxes(feature_map, corners / torch.tensor([40, 30, 40, 30])), expected)


def test_regions_are_repeatable_and_inside():
    image = read_image(demo_scenes() / "train/boat/00.png")[:, 30:]
    squares, proposals = RandomSquares(500)(image), SelectiveSearch(500)(image)
    sides = (squares[:, 2:] - squares[:, :2]) * torch.tensor([128, 98])
    assert_close(sides[:, 0], sides[:, 1], atol=1e-3, rtol=0)
    assert sides.min() >= 0.05 * 98
    assert torch.equal(proposals, SelectiveSearch(500)(image))
    assert proposals.shape == (500, 4)
    assert 0 <= proposals.min() < proposals.max() <= 1
    found = (proposals == squares[0]).all(1).nonzero().item()
    assert found > 10
    assert torch.equal(proposals[found:], squares[: 500 - found])


def test_opencv_without_contrib_is_named(monkeypatch):
    monkeypatch.delattr("cv2.ximgproc", raising=False)
    with pytest.raises(UserError, match="contrib build"):
        SelectiveSearch()


@pytest.mark.parametrize("crop", [None, 64])
@pytest.mark.parametrize("make", [SmallCNN, AlexNet, partial(Timm, "vit_tiny_patch16_224", False)])
def test_any_backbone_describes_even_a_tiny_image(make, crop):
    backbone, describer = make(frozen=True), Describer(RandomSquares(5), crop=crop)
    for extent in (1, 1), (70, 100):
        described = describer(backbone, torch.randint(256, (3, *extent), dtype=torch.uint8))
        assert described.descriptors.shape == (5, describer.width(backbone))
        assert_close(described.descriptors.float().norm(dim=1), torch.ones(5), atol=1e-2, rtol=0)


def explicit_code(kind, x, boxes, models, mean, training):
    """The whole code matrix, as the paper describes it."""
    responses = (x - mean) @ models.T
    if kind == "whole":
        return normalize(x.mean(1) - x[:training].mean((0, 1)))
    if "bop" in kind:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 > 0.5
        cells = [responses[:, (centres == torch.tensor([r, d])).all(1)].amax(1) for d in (0, 1) for r in (0, 1)]
        code = torch.cat([responses.amax(1), responses.mean(1), *cells * (kind == "sbop")], 1)
        return normalize((code - code[:training].mean(0)) / code[:training].std(0))
    if kind in ("wcop", "ncop"):
        code = (responses.relu().mT @ (x - mean)).flatten(1)
    else:
        code = x[torch.arange(len(x))[:, None], responses.argmax(1)].flatten(1)
    code = code - code[:training].mean(0) * (kind != "cop")
    code = normalize(torch.cat([normalize(own) for own in code.chunk(3, 1)], 1) if kind == "ncop" else code)
    if kind != "pcop":
        return code
    mirrored = torch.cat([code[:training], -code[:training]])
    return code @ torch.as_tensor(PCA(5, svd_solver="full").fit(mirrored).components_, dtype=code.dtype).T


@pytest.mark.parametrize("block", [400, 540])  # the second would cut a class in two
@pytest.mark.parametrize(
    "encoding", ["bop", "sbop", "cop", "pcop", "wcop", "ncop", "bop+cop", "sbop+pcop", "wcop+whole", "ncop+whole"]
)
def test_the_blocked_classifier_is_an_svm_on_the_explicit_codes(encoding, block, monkeypatch):
    monkeypatch.setattr(encodings, "BLOCK", block)
    labels, boxes = torch.arange(40) % 3, RandomSquares(30, largest=0.4)(torch.empty(3, 9, 9))
    x = (torch.randn(40, 30, 6) + torch.eye(3, 6)[labels, None] / 3).half()
    images = [Descriptors(own, boxes, own.float().mean(0)) for own in x]
    model = PartModel(3, 2, 6, encoding, components=5, costs=[2.0])
    model.discovered.normal_()
    model.mean.normal_(std=0.2)
    summaries = encodings.stack_summaries(
        (encodings.summarise(model.respond(image, model.discovered), boxes) for image in images[:30]), 30, 6
    )
    model.fit_classifier(images.__getitem__, summaries, one_hot(labels[:30]).bool(), 30)
    kinds = encoding.split("+")
    code = (
        torch.cat([explicit_code(kind, x.float(), boxes, model.discovered, model.mean, 30) for kind in kinds], 1)
        / len(kinds) ** 0.5
    )
    baseline = Baseline(3, [2.0])
    baseline.fit(lambda _: x[:30].float().mean(1), one_hot(labels[:30]).bool(), 30)
    for score, features in (
        (lambda image: model(image).scores, code),
        (
            lambda image: baseline(image.whole),
            explicit_code("whole", x.float(), boxes, model.discovered, model.mean, 30),
        ),
    ):
        expected = [
            SVC(C=2, kernel="linear").fit(features[:30], labels[:30] == k).decision_function(features[30:])
            for k in range(3)
        ]
        ours = torch.stack([score(image) for image in images[30:]])
        assert_close(ours, torch.stack([torch.as_tensor(column) for column in expected], 1).float(), atol=5e-3, rtol=0)


def test_refinement_reaches_the_parts_through_sinkhorn():
    model, x = PartModel(2, 3, 6, "refined"), torch.randn(16, 10, 6)
    model.discovered.normal_()
    labels, optimizer, losses = torch.arange(16) % 2, torch.optim.Adam([model.adjustment], 0.05), []
    for _ in range(30):
        losses.append(model.loss(x, one_hot(labels).float()))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("crop", [None, 16])
def test_mirrored_regions_stay_in_their_place(crop):
    # A network that sees one pixel at a time can't tell a region from its mirror image.
    backbone, image = Backbone(torch.nn.Conv2d(3, 5, 1), 5, frozen=True), torch.randint(256, (3, 64, 80)).byte()
    plain, mirrored = (
        Describer(RandomSquares(9), crop=crop, square_root=False, mirror=m)(backbone, image) for m in (False, True)
    )
    assert_close(mirrored, plain, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(RandomSquares, 0), "count ≥ 1"),
        (partial(Describer, RandomSquares(), size=0), "size and crop"),
        (partial(Discovery, parts=0), "parts must be"),
        (partial(Discovery, absence=1), "absence must be"),
        (partial(PartModel, 2, 2, 4, "bob"), "encoding must be"),
        (partial(PartModel, 2, 2, 4, costs=[0]), "must be positive"),
    ],
)
def test_a_bad_setting_is_a_user_error(make, message):
    with pytest.raises(UserError, match=message):
        make()
