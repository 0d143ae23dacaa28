# @package _global_
# 3×3 puzzles from generated landscapes. Needs no download.
defaults:
  - jigsaw_folder
  - override /data: jigsaw_demo

data:
  batches_per_epoch: 100
trainer:
  max_epochs: 4
