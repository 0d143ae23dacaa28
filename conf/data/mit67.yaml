defaults:
  - loading

_target_: deepperm.data.MIT67
root: null
