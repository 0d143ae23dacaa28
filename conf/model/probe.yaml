_target_: deepperm.tasks.Probe
backbone: ${backbone}
control: ${backbone} # gets random weights
size: 128
