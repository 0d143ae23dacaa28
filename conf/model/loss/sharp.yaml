# For fine orders: one misread image costs little, so the scores may grow sharp.
defaults:
  - sinkhorn

floor: 0.05
temperature: 0.3
