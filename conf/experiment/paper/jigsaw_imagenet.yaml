# @package _global_
# DeepPermNet's pretraining: AlexNet from scratch, 400,000 steps of 256 puzzles.
defaults:
  - /experiment/jigsaw_imagenet
  - override /backbone: alexnet_fine
  - override /model/loss: one_step
  - override /model/head: concat
  - override /optimizer: sgd

keep: last
backbone: {grid: [3, 3]}
model:
  loss: {offset: 0.001}
data:
  validation: 0
  zoom: 0.0
  batches_per_epoch: 5000
optimizer:
  lr: 0.01
