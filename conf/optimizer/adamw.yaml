_target_: torch.optim.AdamW
_partial_: true
lr: 0.002
weight_decay: 0.05
fused: true
