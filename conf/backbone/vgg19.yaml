_target_: deepperm.nn.Timm
name: vgg19.tv_in1k
pretrained: true
grid: [1, 1]
stage: null
fully_connected: false
frozen: false
