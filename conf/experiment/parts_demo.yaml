# @package _global_
# Parts on generated scenes, with a small network's random weights. Needs no download.
defaults:
  - override /data: demo_classes
  - override /model: parts

backbone:
  frozen: true
  widths: [32, 128]
  strides: [2, 2]
model:
  describer:
    size: 128
    regions: {smallest: 0.15, largest: 0.35}
  classifier:
    encoding: sbop+wcop
trainer:
  max_epochs: 0
