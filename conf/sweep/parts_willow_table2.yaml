# @package _global_
# Sicre et al., table 2: the solvers.
hydra:
  sweeper:
    params:
      experiment: paper/parts_willow_r_fc,paper/parts_willow_p_c
      model/solver: isa,ipfp,hungarian,gfb,gfb_rho
      model.classifier.encoding: bop,cop
