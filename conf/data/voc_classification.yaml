defaults:
  - voc

_target_: deepperm.data.VOCClassification
