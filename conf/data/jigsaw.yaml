defaults:
  - loading

crop: 0.88
zoom: 0.0
flip: true
puzzle:
  _target_: deepperm.data.Puzzle
  rows: 3
  columns: 3
  cell: 38
  tile: 32
  colour: 0.1
  grey: 0.1
  normalise: false
