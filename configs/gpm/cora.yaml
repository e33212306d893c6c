# GPM on Cora's public split, sized for a CPU.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 5
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 32
    dropout: 0.3
    mix_weight: 0.1
    lr: 0.003
    weight_decay: 0.01
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
