defaults:
  - digits

_target_: deepperm.data.MNISTNumbers
root: null
digits: 4
validation: 0.08
evaluation_sequences: 10000
