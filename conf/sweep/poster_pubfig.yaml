# @package _global_
# The poster's ranking table: one model for each attribute of PubFig.
defaults:
  - override /experiment: paper/rank_pubfig

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: paper/rank_pubfig
      data.attribute: Male,White,Young,Smiling,Chubby,VisibleForehead,BushyEyebrows,NarrowEyes,PointyNose,BigLips,RoundFace
