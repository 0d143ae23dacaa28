# @package _global_
# A linear probe on class folders, beside the same network before its pretraining.
defaults:
  - override /data: class_folders
  - override /model: probe
  - override /backbone: stored

pretrained: imagenet
trainer:
  max_epochs: 0 # the probe is fitted without gradient steps
