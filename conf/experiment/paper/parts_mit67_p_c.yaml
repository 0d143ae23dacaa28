# @package _global_
# Sicre et al.: region proposals, pooled from VGG19's last map.
defaults:
  - override /data: mit67
  - override /model: parts
  - override /backbone: vgg19
  - override /model/regions: proposals

backbone:
  frozen: true
model:
  leave_out: false
  baseline: pooled
  describer:
    size: 768
    square_root: false
    mirror: false
    regions: {count: 1000, largest: 1.0}
  discovery: {parts: 100, capacity: 1, ridge: 1.0, centre: false, overlap: 1.0}
  classifier: {encoding: sbop+pcop}
trainer:
  max_epochs: 0
