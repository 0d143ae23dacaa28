# @package _global_
# Parts and a classifier for a folder of labelled images.
defaults:
  - override /data: class_folders
  - override /model: parts
  - override /backbone: resnet50

backbone:
  frozen: true
  stage: -2
trainer:
  max_epochs: 0 # more refines the parts end to end
