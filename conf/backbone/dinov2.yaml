_target_: deepperm.nn.Timm
name: vit_small_patch14_dinov2.lvd142m
pretrained: true
grid: [1, 1]
stage: null
fully_connected: false
size: ${oc.select:data.size,224}
frozen: false
