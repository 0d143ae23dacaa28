"""The commands, and all that knows Hydra, W&B or SLURM."""
