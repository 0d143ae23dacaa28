defaults:
  - loading

root: null
year: null
train: null # the lists: by default trainval and test in 2007, train and val in 2012
test: null
size: 224
flip: true
classes: null # left out, VOC's, or those that the annotations name. For masks: the names of 1, 2 and so on
