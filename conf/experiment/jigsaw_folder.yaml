# @package _global_
# 3×3 puzzles from any folder of photos, from scratch.
defaults:
  - override /data: jigsaw_folder
  - override /model: permutation

backbone:
  grid: [2, 2]
data:
  zoom: 0.2
  batches_per_epoch: 500
trainer:
  max_epochs: 20
