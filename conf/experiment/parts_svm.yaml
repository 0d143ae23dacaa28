# @package _global_
# Parts of regions that are drawn at random, with an SVM on their encodings, for a folder of labelled images.
defaults:
  - override /data: class_folders
  - override /model: parts_svm
  - override /backbone: resnet50

backbone:
  frozen: true
  stage: -2
trainer:
  max_epochs: 0 # more refines the parts end to end
