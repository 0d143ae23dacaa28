"""Backbones, heads and losses: plain torch modules."""

from deepperm.nn.backbones import AlexNet, Backbone, SmallCNN, Timm
from deepperm.nn.heads import ConcatHead, Head, PositionHead, ScoreHead
from deepperm.nn.lexical import LexicalHead
from deepperm.nn.losses import SigmoidLoss, SinkhornLoss, allowed_positions

__all__ = [
    "AlexNet",
    "Backbone",
    "ConcatHead",
    "Head",
    "LexicalHead",
    "PositionHead",
    "ScoreHead",
    "SigmoidLoss",
    "SinkhornLoss",
    "SmallCNN",
    "Timm",
    "allowed_positions",
]
