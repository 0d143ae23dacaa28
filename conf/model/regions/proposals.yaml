# @package model.describer.regions
_target_: deepperm.parts.SelectiveSearch
count: 384
smallest: 0.05
largest: 0.5
size: ${oc.select:paper.search_size,320} # the long side at which to search
seed: ${seed}
