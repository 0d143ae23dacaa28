# @package _global_
# The poster's classification column: a stride-4 AlexNet on VOC 2007.
defaults:
  - /experiment/transfer_classification
  - override /backbone: alexnet

keep: last
data: {validation: 0, year: 2007, size: 227}
optimizer:
  lr: 0.0002
