# @package _global_
# Sicre et al., table 3: soft against hard assignment.
hydra:
  sweeper:
    params:
      experiment: paper/parts_willow_r_fc,paper/parts_willow_p_c
      model/solver: isa,isa_h
      model.classifier.encoding: bop,cop
