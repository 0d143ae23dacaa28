# @package _global_
# DeepPermNet on OSR, with the VGG16 of its best figure.
defaults:
  - /experiment/paper/rank_pubfig
  - override /backbone: vgg16

backbone:
  grid: [7, 7]
data:
  size: 224
