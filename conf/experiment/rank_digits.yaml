# @package _global_
# Sorts three-digit numbers made of scikit-learn's digits. Needs no download.
defaults:
  - override /data: digits
  - override /model/head: lexical

backbone:
  widths: [32, 32, 64, 64]
  strides: [1, 2, 1, 2]
  grid: [1, "${data.digits}"]
data:
  batches_per_epoch: 100
optimizer:
  lr: 0.02
trainer:
  max_epochs: 6
