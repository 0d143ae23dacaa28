defaults:
  - voc

_target_: deepperm.data.VOCDetection
size: 320
batch_size: 4
