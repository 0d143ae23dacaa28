# Optuna's search for the best validation metric. Needs the `sweep` extra.
defaults:
  - optuna

direction: maximize
n_trials: 20
n_jobs: 1 # trials that are launched together
max_failure_rate: 1.0 # a failed trial doesn't end the search
