# GIN on IMDB-BINARY, with the size and the schedule of the GPM recipe.
seed_everything: 0
patience: null
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 3
  gradient_clip_val: 1.0
model:
  class_path: zoo.GIN
  init_args:
    hidden_channels: 32
    lr: 0.003
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: IMDB-BINARY
    batch_size: 64
