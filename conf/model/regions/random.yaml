# @package model.describer.regions
_target_: deepperm.parts.RandomSquares
count: 128
smallest: 0.05
largest: 0.4
seed: ${seed}
