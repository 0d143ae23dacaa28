defaults:
  - tool
  - _self_
  - override hydra/job_logging: none
  - override hydra/help: command
