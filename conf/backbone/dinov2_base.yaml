defaults:
  - dinov2

name: vit_base_patch14_dinov2.lvd142m
size: ${oc.select:data.size,${oc.select:model.describer.size,224}}
