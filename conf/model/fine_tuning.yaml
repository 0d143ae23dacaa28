defaults:
  - trained

_target_: deepperm.tasks.FineTuner
control: ${backbone} # gets the weights from which the pretraining started; null saves half of the time
label_smoothing: 0.1
