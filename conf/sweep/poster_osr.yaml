# @package _global_
# The poster's ranking table: one model for each attribute of OSR.
hydra:
  sweeper:
    params:
      experiment: paper/rank_osr
      data.attribute: natural,open,perspective,size-large,diagonal-plane,depth-close
