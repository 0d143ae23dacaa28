# wandb sweep examples/wandb_sweep.yaml, then wandb agent with the id that it prints.
program: train.py
method: bayes
metric: {name: val/pair_accuracy, goal: maximize}
parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.001, max: 0.03}
  data.length: {values: [3, 5, 8]}
command: ["${env}", "${interpreter}", "${program}", logger=wandb, experiment=rank_digits, "${args_no_hyphens}"]
