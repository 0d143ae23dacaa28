# As in the released DeepPermNet models.
_target_: deepperm.nn.OneStepLoss
offset: 0.01 # 0.001 for puzzles
