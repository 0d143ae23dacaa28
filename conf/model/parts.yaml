# Parts on the cells of the backbone's map: discovered, and then trained through Sinkhorn.
defaults:
  - trained
  - solver: isa

_target_: deepperm.tasks.PartClassifier
seed: ${seed}
baseline: best # the full image's last_layer or pooled descriptor, or the better on images left out
cache_test: false # keep the test images' descriptors too, for a sweep
describer:
  _target_: deepperm.parts.CellDescriber
  size: 196
  mixed_precision: true
discovery:
  _target_: deepperm.parts.Discovery
  parts: 4
  capacity: 6
  ridge: 1.0
  absence: 0.0
  negatives: 50
classifier:
  _target_: deepperm.parts.PartNetwork
  _partial_: true
  temperature: null # 0.5, or 8 if the baseline is pooled
  region_share: 0.25 # of the regions, in a training step
  label_smoothing: 0.05
  baseline_weight: 2.0 # of the full image's scores, which are added
