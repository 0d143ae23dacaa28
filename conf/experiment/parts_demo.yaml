# @package _global_
# Parts on generated scenes, with a small network's random weights. Needs no download.
defaults:
  - override /data: demo_classes
  - override /model: parts_svm

backbone:
  frozen: true
  widths: [32, 128]
  strides: [2, 2]
model:
  describer:
    size: 128
    mirror: false
    regions: {count: 256, smallest: 0.12, largest: 0.3}
  discovery: {parts: 8, capacity: 1, ridge: 0.01}
  classifier:
    encoding: bop+wcop
trainer:
  max_epochs: 0
