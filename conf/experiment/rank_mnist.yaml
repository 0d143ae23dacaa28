# @package _global_
# Sorts four-digit numbers made of MNIST's digits.
defaults:
  - override /data: mnist
  - override /model/head: lexical

backbone:
  widths: [16, 32, 48, 128]
  strides: [2, 2, 1, 7]
  grid: [1, "${data.digits}"]
data:
  sequences: 400
  batches_per_epoch: 1000
optimizer:
  lr: 0.004
