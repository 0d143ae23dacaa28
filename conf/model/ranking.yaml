defaults:
  - trained
  - head: position
  - loss: sinkhorn

_target_: deepperm.tasks.Ranker
