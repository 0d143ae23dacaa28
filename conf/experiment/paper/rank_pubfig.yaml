# @package _global_
# DeepPermNet on PubFig: AlexNet, the concatenating head, one Sinkhorn iteration, 25,000 steps of SGD.
defaults:
  - override /data: relative_attributes
  - override /backbone: alexnet_fine
  - override /model/loss: one_step
  - override /model/head: concat
  - override /optimizer: sgd

keep: last
data:
  validation: 0
  size: 227
  batch_size: 256 # 32 sequences of 8
  sequences: 32
  batches_per_epoch: 1000
model:
  schedule: {warmup: 0.0}
trainer:
  max_epochs: 25
