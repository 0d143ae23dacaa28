_target_: deepperm.nn.Timm
name: convnext_tiny.fb_in22k_ft_in1k
pretrained: true
grid: [1, 1]
stage: null
fully_connected: false
frozen: false
