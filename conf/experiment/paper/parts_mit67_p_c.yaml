# @package _global_
# Sicre et al.: region proposals, pooled from VGG19's last map.
defaults:
  - override /data: mit67
  - override /model: parts_svm
  - override /backbone: vgg19
  - override /model/regions: proposals

paper: # for the solver and the regions that are chosen
  gfb_steps: 1000
  search_size: 768
backbone:
  frozen: true
data:
  validation: 0
model:
  leave_out: false
  baseline: pooled
  describer:
    size: 768
    square_root: false
    mirror: false
    regions: {count: 1000, largest: 1.0}
  discovery: {parts: 100, capacity: 1, ridge: 1.0, centre: false, overlap: 1.0, samples: null}
  classifier: {encoding: sbop+pcop, costs: [10.0]}
trainer:
  max_epochs: 0
