# GPM on IMDB-BINARY, sized for a CPU. --data.split 0 to 9 chooses the fold.
seed_everything: 0
patience: null
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 3
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 32
    anonymous: mean
    mix_weight: 0.1
    q: 0.1
    lr: 0.003
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: IMDB-BINARY
    batch_size: 64
