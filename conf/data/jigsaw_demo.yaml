defaults:
  - jigsaw

_target_: deepperm.data.DemoJigsaw
