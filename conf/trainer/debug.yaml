defaults:
  - default

# Three steps, then everything else that a run does.
max_steps: 3
log_every_n_steps: 1
precision: 32-true
detect_anomaly: true
