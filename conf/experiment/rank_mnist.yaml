# @package _global_
# Sorts four-digit numbers made of MNIST's digits.
defaults:
  - override /data: mnist
  - override /model/head: score

backbone:
  widths: [24, 48, 64, 96, 128]
  strides: [2, 1, 2, 1, 7]
  grid: [1, "${data.digits}"]
data:
  batches_per_epoch: 500
optimizer:
  lr: 0.005
