trust: false
name: parts_folder
seed: 0
pretrained: null
data:
  batch_size: 32
  batches_per_epoch: null
  validation: 0.1
  workers: auto
  _target_: deepperm.data.ClassFolders
  root: DATA/photos
  test: 0.2
model:
  backbone:
    _target_: deepperm.nn.SmallCNN
    widths:
    - 4
    - 8
    strides:
    - 2
    - 2
    grid:
    - 1
    - 1
    frozen: true
  schedule:
    _target_: deepperm.tasks.Schedule
    optimizer:
      _target_: torch.optim.AdamW
      _partial_: true
      lr: 0.002
      weight_decay: 0.05
      fused: true
    backbone_scale: 1.0
    warmup: 0.1
  describer:
    regions:
      _target_: deepperm.parts.RandomSquares
      count: 16
      smallest: 0.05
      largest: 0.5
      seed: 0
    _target_: deepperm.parts.Describer
    size: 64
    crop: null
    square_root: true
    mirror: true
  discovery:
    solver:
      _target_: deepperm.assignment.ISA
      beta: 2.0
      growth: 1.5
      stages: 3
    _target_: deepperm.parts.Discovery
    parts: 2
    capacity: 2
    absence: 0.0
    ridge: 10.0
    centre: true
    overlap: 0.6
  _target_: deepperm.tasks.PartClassifier
  seed: 0
  leave_out: true
  classifier:
    _target_: deepperm.parts.PartModel
    _partial_: true
    encoding: refined
    components: 512
    costs:
    - 10.0
    - 3.0
logger:
  _target_: deepperm.app.tracking.Tracker
callbacks:
  save_minutes: 0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32-true
  max_epochs: 1
  max_steps: -1
  max_time: null
  gradient_clip_val: null
  accumulate_grad_batches: 1
  check_val_every_n_epoch: 1
  log_every_n_steps: 1
  enable_progress_bar: auto
