# @package _global_
# Queues each job of a sweep, with the nodes, tasks and GPUs that its trainer asks for.
defaults:
  - /hydra/launcher/submitit_slurm@_global_.hydra.launcher

hydra:
  launcher:
    name: deepperm
    nodes: ${trainer.num_nodes}
    tasks_per_node: ${trainer.devices}
    gpus_per_node: ${slurm_gpus:${trainer.accelerator},${trainer.devices}}
    cpus_per_task: 4
    timeout_min: 240
    max_num_timeout: 1000 # requeue at the time limit
