defaults:
  - voc

_target_: deepperm.data.VOCSegmentation
size: 320
batch_size: 8
