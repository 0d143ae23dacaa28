defaults:
  - loading

_target_: deepperm.data.Stanford40
root: null
boxes: false # cut each image to the acting person's box
actions: 40 # use only so many, the first in the alphabet
