"""Batch statistics over all processes."""

from lightning.pytorch.plugins import LayerSync
from torch import nn


class TimmSyncBatchNorm(LayerSync):
    """Many timm layers hold a normalisation and its activation in one. PyTorch's converter drops the activation."""

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm  # takes seconds

        return convert_sync_batchnorm(model).train(model.training)  # a frozen backbone's new layers mustn't train

    def revert(self, model: nn.Module) -> nn.Module:
        """In evaluation the converted layers act as the others do, and their weights have the same names."""
        return model
