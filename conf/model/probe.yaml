_target_: deepperm.tasks.Probe
backbone: ${backbone}
control: ${backbone} # gets the weights from which the pretraining started
size: 128
