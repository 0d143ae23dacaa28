# @package _global_
# The poster's transfer table, a row at a time. Needs data.root=VOCdevkit and pretrained=FILE, imagenet or random.
hydra:
  sweeper:
    params:
      experiment: paper/transfer_classification,paper/transfer_detection,paper/transfer_segmentation
