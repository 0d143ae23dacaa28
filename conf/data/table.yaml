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
