# GINE on ZINC-12k, with the schedule of the GPM recipe.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
  gradient_clip_val: 1.0
model:
  class_path: zoo.GIN
  init_args:
    hidden_channels: 64
    dropout: 0.0
    pooling: sum
    regression_loss: mae
    lr: 0.003
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ZINC
    batch_size: 64
