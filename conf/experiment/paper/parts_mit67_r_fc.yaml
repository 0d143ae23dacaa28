# @package _global_
# Sicre et al.: random regions, each through the network. VGG16's fc7 stands in for their Caffe networks.
defaults:
  - /experiment/paper/parts_mit67_p_c
  - override /backbone: vgg16
  - override /model/regions: random

paper:
  gfb_steps: 2000
backbone:
  fully_connected: true
model:
  describer:
    crop: 224
    square_root: true
