# Stack it on any recipe: --config configs/idgl/wine.yaml --config configs/wandb.yaml
# Without an account, W&B logs offline into the run folder.
trainer:
  logger:
    class_path: pytorch_lightning.loggers.WandbLogger
    init_args:
      project: graph-zoo
