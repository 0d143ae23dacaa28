defaults:
  - trained

_target_: deepperm.tasks.Segmenter
