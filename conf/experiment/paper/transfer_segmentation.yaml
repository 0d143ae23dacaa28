# @package _global_
# The poster's segmentation column: a stride-4 AlexNet on VOC 2012.
defaults:
  - /experiment/transfer_segmentation
  - override /backbone: alexnet

keep: last
data: {validation: 0, year: 2012, size: 500}
optimizer:
  lr: 0.0002
