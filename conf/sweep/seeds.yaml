# @package _global_
# Three seeds of any experiment.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
