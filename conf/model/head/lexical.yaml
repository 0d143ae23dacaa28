# For a row of symbols, ordered by the first that differs.
_target_: deepperm.nn.LexicalHead
_partial_: true
codes: 32
cells: ${backbone.grid.1}
