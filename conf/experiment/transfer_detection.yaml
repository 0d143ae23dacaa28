# @package _global_
# PASCAL VOC detection, starting from `pretrained`.
defaults:
  - override /data: voc_detection
  - override /model: detection
  - override /backbone: stored_fine

pretrained: imagenet
model:
  schedule:
    backbone_scale: 0.5
optimizer:
  lr: 0.001
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 5
