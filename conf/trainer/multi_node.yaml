defaults:
  - default

accelerator: gpu
devices: 4
num_nodes: 2
