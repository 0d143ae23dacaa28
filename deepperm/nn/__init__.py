"""Backbones, heads and losses: plain torch modules."""

from deepperm.nn.backbones.alexnet import AlexNet
from deepperm.nn.backbones.backbone import Backbone
from deepperm.nn.backbones.small_cnn import SmallCNN
from deepperm.nn.backbones.timm_model import Timm
from deepperm.nn.heads.attention import AttentionHead
from deepperm.nn.heads.concat import ConcatHead
from deepperm.nn.heads.head import ComparesImages, Head, ScoresImages
from deepperm.nn.heads.lexical import LexicalHead
from deepperm.nn.heads.position import PositionHead
from deepperm.nn.heads.score import ScoreHead
from deepperm.nn.losses import Loss, OneStepLoss, SigmoidLoss, SinkhornLoss, allowed_positions, mean_over_ordered
from deepperm.nn.neighbours.frames import FrameHead
from deepperm.nn.neighbours.pieces import NeighbourHead

__all__ = [
    "AlexNet",
    "AttentionHead",
    "Backbone",
    "ComparesImages",
    "ConcatHead",
    "FrameHead",
    "Head",
    "LexicalHead",
    "Loss",
    "NeighbourHead",
    "OneStepLoss",
    "PositionHead",
    "ScoreHead",
    "ScoresImages",
    "SigmoidLoss",
    "SinkhornLoss",
    "SmallCNN",
    "Timm",
    "allowed_positions",
    "mean_over_ordered",
]
