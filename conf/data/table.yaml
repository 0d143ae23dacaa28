defaults:
  - ranking

_target_: deepperm.data.RankTable
root: null
labels: null
size: 112
length: null # 8, or fewer if the labels have fewer classes
test: 0.2 # the share that is set aside if there is no test split
encoding: utf-8-sig
decimal: null
augment: # none, as a label may depend on anything
  zoom: 0.0
  shift: 0.0
  rotation: 0
  flip: false
  colour: 0.0
