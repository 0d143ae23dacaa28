# @package _global_
# Sicre et al., table 1: the full image, which every run reports as its baseline.
hydra:
  sweeper:
    params:
      experiment: paper/parts_willow_r_fc,paper/parts_willow_p_c
