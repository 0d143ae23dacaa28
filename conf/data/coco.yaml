defaults:
  - loading

_target_: deepperm.data.COCODetection
root: null
labels: null # the JSON file; left out, all that are in the root or one folder below it
classes: null # those to learn; left out, all that have a box
test: 0.2 # the share that is set aside if there is no test split
size: 320
flip: true
batch_size: 4
