defaults:
  - ranking

_target_: deepperm.data.RelativeAttributes
root: null
size: 112
held_out: [] # classes to leave out of training, and to test on
evaluation_sequences: 20000
