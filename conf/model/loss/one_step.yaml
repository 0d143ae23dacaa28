defaults:
  - sinkhorn

# As in the released DeepPermNet models.
iterations: 1
