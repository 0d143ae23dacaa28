defaults:
  - ranking

_target_: deepperm.data.Digits
digits: 3
length: 5
batch_size: 100
sequences: 200
augment:
  zoom: 0.1
  shift: 0.06
  rotation: 10
  flip: false
  colour: 0.0
  cells: ${..digits}
