defaults:
  - jigsaw

_target_: deepperm.data.JigsawFolder
root: null
test: 0.2 # the share that is set aside if there is no test folder
