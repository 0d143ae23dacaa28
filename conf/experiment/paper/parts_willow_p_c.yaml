# @package _global_
# Sicre et al.: region proposals, pooled from VGG19's last map.
defaults:
  - /experiment/paper/parts_mit67_p_c
  - override /data: willow

paper:
  gfb_steps: 2000
