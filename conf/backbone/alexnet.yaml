_target_: deepperm.nn.AlexNet
pretrained: false
stride: 4
grid: [3, 3]
frozen: false
