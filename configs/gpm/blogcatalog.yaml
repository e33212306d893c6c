# GPM on BlogCatalog, sized for a CPU.
seed_everything: 0
patience: null
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 4
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 64
    semantic: mean
    anonymous: mean
    scales: [2]
    eval_patterns: 32
    train_patterns: 8
    read_out: start_node
    mix_weight: 0.1
    rescale: true
    input_dropout: 0.8
    dropout: 0.3
    consistency: 2.0
    lr: 0.005
    weight_decay: 0.1
    schedule: cosine
    lr_warmup_epochs: 1
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: BlogCatalog
    split: 50/25/25
    scaling: binary
