# GPM on Cora's public split, sized for a CPU. An epoch is one step.
seed_everything: 0
patience: null
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 50
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 32
    semantic: mean
    scales: [6]
    eval_patterns: 256
    train_patterns: 32
    mix_weight: 0.0
    rescale: true
    input_dropout: 0.8
    consistency: 5.0
    lr: 0.005
    weight_decay: 1.0
    schedule: cosine
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
    scaling: none
