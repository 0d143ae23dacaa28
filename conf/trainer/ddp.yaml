defaults:
  - default

accelerator: gpu
devices: 2
