"""torchvision's Faster R-CNN on one of our backbones."""

from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from deepperm.nn.backbones import Backbone


def faster_rcnn(
    backbone: Backbone, classes: int, size: int, depth: int = 128, hidden: int = 512, proposals: int = 128
) -> FasterRCNN:
    """A detector for images in [0, 1] whose shorter side is `size`. Its labels count from 1.

    Args:
        depth: the channels to which the backbone's map is reduced.
        hidden: the width of the box head.
        proposals: the regions of an image that the box head trains on. It tests twice as many.
    """
    return FasterRCNN(
        _Neck(backbone, depth),
        min_size=size,
        max_size=2 * size,
        image_mean=[0, 0, 0],  # the backbone normalises
        image_std=[1, 1, 1],
        rpn_anchor_generator=AnchorGenerator((tuple(size // k for k in (8, 4, 2, 1)),), ((0.5, 1.0, 2.0),)),
        rpn_pre_nms_top_n_train=8 * proposals,
        rpn_post_nms_top_n_test=2 * proposals,
        box_roi_pool=MultiScaleRoIAlign(["0"], output_size=5, sampling_ratio=2),
        box_head=TwoMLPHead(depth * 5**2, hidden),
        box_predictor=FastRCNNPredictor(hidden, classes + 1),
        box_batch_size_per_image=proposals,
        box_score_thresh=0.01,
    )


class _Neck(nn.Module):
    def __init__(self, backbone: Backbone, depth: int) -> None:
        super().__init__()
        self.feature_map = backbone.feature_map  # the task owns the backbone's weights
        self.reduce = nn.Sequential(nn.Conv2d(backbone.channels, depth, 1), nn.GroupNorm(8, depth), nn.ReLU())
        self.out_channels = depth

    def forward(self, images: Tensor) -> Tensor:
        return self.reduce(self.feature_map(images))
