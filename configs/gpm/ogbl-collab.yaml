# GPM on ogbl-collab, with the authors' settings. Never run to the end. lr is the schedule's peak,
# their 0.01 / 160.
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
    link_paths: false
    encoding: laplacian
    encoding_size: 4
    anonymous: gru
    mix_weight: 0.5
    lr: 6.25e-05
    weight_decay: 0.0
    schedule: inverse_sqrt
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ogbl-collab
