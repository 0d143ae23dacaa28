# One score an image, read from a row of symbols.
defaults:
  - score

codes: 32
cells: ${backbone.grid.1}
