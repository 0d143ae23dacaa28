_target_: deepperm.nn.ConcatHead
_partial_: true
item: 512
hidden: 4096
dropout: 0.5
