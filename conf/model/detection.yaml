defaults:
  - trained

_target_: deepperm.tasks.Detector
proposals: 128
threshold: 0.5
