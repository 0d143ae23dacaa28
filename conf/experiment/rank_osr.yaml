# @package _global_
# Six attributes of outdoor scenes, from OSR's official files.
defaults:
  - rank_pubfig
