# @package _global_
# Parts and a classifier for a folder of labelled images.
defaults:
  - override /data: class_folders
  - override /model: parts
  - override /backbone: dinov2_base

keep: last
backbone:
  frozen: true
data:
  validation: 0 # to compare settings, set it to 0.2
  workers: 0 # batches come from the cache
  min_batches_per_epoch: 50
optimizer:
  lr: 0.006
  weight_decay: 0.5
trainer:
  max_epochs: 8
