_target_: deepperm.nn.SmallCNN
widths: [32, 64, 64, 128, 128]
strides: [2, 2, 1, 2, 1]
grid: [1, 1]
frozen: false
