defaults:
  - loading

_target_: deepperm.data.DemoClasses
