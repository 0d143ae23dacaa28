# The backbone of the checkpoint that `pretrained` names, and the default for imagenet and random.
default:
  _target_: deepperm.nn.Timm
  name: resnet18.a1_in1k
  pretrained: true
grid: [2, 2]
frozen: false
