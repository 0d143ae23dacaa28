# Parts as in the paper: discovered among regions, encoded, and classified by an SVM.
defaults:
  - trained
  - regions: random
  - solver: isa

_target_: deepperm.tasks.PartClassifier
seed: ${seed}
leave_out: true # encode a training image with parts that were fitted without it
baseline: best # the full image's last_layer or pooled descriptor, or the better on images left out
cache_test: true # keep the test images' descriptors too, for a sweep
describer:
  _target_: deepperm.parts.Describer
  size: 256 # the long side
  crop: null # pixels a side for 'FC' descriptors; left out, they are pooled ('C')
  square_root: true
  mirror: true
discovery:
  _target_: deepperm.parts.Discovery
  parts: 4
  capacity: 24
  absence: 0.0
  ridge: 10.0
  centre: true
  overlap: 0.6
classifier:
  _target_: deepperm.parts.PartModel
  _partial_: true
  encoding: ncop+whole
  components: 512
  costs: [10.0, 3.0]
