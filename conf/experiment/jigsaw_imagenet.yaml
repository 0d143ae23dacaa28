# @package _global_
# A ResNet-50 on ImageNet's train/ and val/ folders, for several GPUs.
defaults:
  - override /data: jigsaw_folder
  - override /model: permutation
  - override /backbone: resnet50

backbone:
  pretrained: false
  grid: [2, 2]
data:
  batch_size: 256
  validation: 0.005
  workers: 8
  zoom: 0.2
  puzzle: {cell: 75, tile: 64, colour: 0.3, grey: 0.3, normalise: true}
optimizer:
  lr: 0.001
trainer:
  max_epochs: 80
