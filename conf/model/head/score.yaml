_target_: deepperm.nn.ScoreHead
_partial_: true
hidden: 0
scale: 1.0
