# @package _global_
# Fine-tuning on class folders, beside the same run from the weights at which the pretraining started.
defaults:
  - override /data: class_folders
  - override /model: fine_tuning
  - override /backbone: stored

pretrained: imagenet
keep: last # the baseline gets as many steps
backbone:
  grid: [1, 1]
data:
  size: 160
  min_batches_per_epoch: 10
  augment:
    _target_: deepperm.data.Augment
    zoom: 0.25
    shift: 0.1
    rotation: 10
    flip: true
    colour: 0.3
model:
  schedule:
    backbone_scale: 0.3
optimizer:
  lr: 0.002
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 4
