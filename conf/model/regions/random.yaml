# @package model.describer.regions
_target_: deepperm.parts.RandomSquares
count: 384
smallest: 0.05
largest: 0.5
seed: ${seed}
