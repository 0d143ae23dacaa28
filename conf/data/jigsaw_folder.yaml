defaults:
  - jigsaw

_target_: deepperm.data.JigsawFolder
root: null
test: 0.1
