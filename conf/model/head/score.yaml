_target_: deepperm.nn.ScoreHead
_partial_: true
