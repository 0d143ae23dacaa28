# @package _global_
# The poster's first table: naive against Sinkhorn, at two lengths. Needs data.root, and takes data.attribute.
hydra:
  sweeper:
    params:
      experiment: paper/rank_pubfig
      model/loss: sigmoid,one_step
      data.length: 4,8
