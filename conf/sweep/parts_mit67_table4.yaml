# @package _global_
# Sicre et al., table 4: the encodings.
hydra:
  sweeper:
    params:
      experiment: paper/parts_mit67_r_fc,paper/parts_mit67_p_c
      model.classifier.encoding: bop,sbop,cop,pcop,bop+cop,sbop+pcop
