# @package _global_
# Every solver with the paper's encodings, on any parts experiment. The images are described once.
hydra:
  sweeper:
    params:
      model: parts_svm
      trainer.max_epochs: 0
      model.baseline: pooled
      model.describer.mirror: "false"
      model.describer.regions.count: 128
      model.discovery.parts: 16
      model.discovery.capacity: 1
      model.discovery.ridge: 1.0
      model/solver: hungarian,ipfp,isa,isa_h,gfb,gfb_rho
      model.classifier.encoding: bop,sbop,cop,pcop,sbop+pcop
