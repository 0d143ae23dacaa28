# @package _global_
# 3×3 puzzles from any folder of photos, from scratch.
defaults:
  - override /data: jigsaw_folder
  - override /model: permutation

backbone:
  grid: [4, 4]
data:
  zoom: 0.35
  batches_per_epoch: 500
optimizer:
  weight_decay: 0.1
trainer:
  max_epochs: 20
