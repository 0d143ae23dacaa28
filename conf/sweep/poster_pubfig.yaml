# @package _global_
# The poster's ranking table: one model for each attribute of PubFig.
hydra:
  sweeper:
    params:
      experiment: paper/rank_pubfig
      data.attribute: Male,White,Young,Smiling,Chubby,VisibleForehead,BushyEyebrows,NarrowEyes,PointyNose,BigLips,RoundFace
