defaults:
  - alexnet

# DeepPermNet gives the first convolution a stride of 2.
stride: 2
pretrained: true
