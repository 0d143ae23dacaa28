# What training and evaluation share.
output: runs/${name}/${hydra:job.name}
trust: false # let a checkpoint name classes outside deepperm

hydra:
  run:
    dir: ${output}
  sweep:
    dir: ${output}
    subdir: ${hydra.job.num}
  output_subdir: null
  callbacks:
    sweep:
      _target_: deepperm.app.sweep.Start
      check: false
