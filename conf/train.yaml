defaults:
  - job
  - _self_
  - data: digits
  - model: ranking
  - backbone: small_cnn
  - optimizer: adamw
  - logger: csv
  - callbacks: default
  - trainer: default
  - experiment: rank_digits
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/help: train

name: ${hydra:runtime.choices.experiment}
seed: 0
pretrained: null # start the backbone from a checkpoint, from imagenet or from random weights
