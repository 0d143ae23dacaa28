app_name: deepperm-train
header: ""
footer: ""
template: |
  deepperm-train [experiment=NAME] [KEY=VALUE ...]: fit a model, then test it.

  $APP_CONFIG_GROUPS
  Common overrides:
    data.root=DIR               the data set's folder
    data.labels=FILE            the label table of rank_table
    pretrained=FILE             a checkpoint to transfer from, or imagenet, or random
    seed=N
    output=DIR                  the run folder; repeat the command to resume it
    data.batch_size=N           images a step, over all processes
    trainer.max_epochs=N
    trainer.devices=N           GPUs, or CPU processes, on each node
    optimizer.lr=X
    backbone=NAME               backbone.name=NAME picks any timm model
    logger=wandb
    -m seed=1,2,3               a sweep; add hydra/launcher=slurm to queue it

  --cfg job prints all settings of an experiment.
