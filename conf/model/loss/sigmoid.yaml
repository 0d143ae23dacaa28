_target_: deepperm.nn.SigmoidLoss
