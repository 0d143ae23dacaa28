_target_: deepperm.nn.SinkhornLoss
temperature: 1.0
iterations: 10
noise: 0.0
floor: 0.0
