defaults:
  - trained
  - head: attention
  - loss: sinkhorn

_target_: deepperm.tasks.Jigsaw
