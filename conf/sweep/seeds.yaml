# @package _global_
# Three seeds of any experiment.
hydra:
  sweeper:
    params:
      seed: 0,1,2
