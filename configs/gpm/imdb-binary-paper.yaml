# GPM on IMDB-BINARY, with the authors' settings. Never run to the end. lr is the schedule's peak,
# their 0.001 / 160.
seed_everything: 0
patience: 10
trainer:
  max_epochs: 1000
  check_val_every_n_epoch: 10
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 256
    dropout: 0.1
    scale_mode: mask
    sampling: independent
    head: linear
    encoding: rwse
    encoding_size: 8
    anonymous: mean
    mix_weight: 0.1
    q: 0.1
    lr: 6.25e-06
    weight_decay: 0.0
    schedule: inverse_sqrt
data:
  class_path: datamodules.Benchmark
  init_args:
    name: IMDB-BINARY
    split: 80/10/10
    batch_size: 1024
