defaults:
  - loading

_target_: deepperm.data.Willow
root: null
