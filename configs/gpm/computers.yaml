# GPM on Computers, sized for a CPU. Single steps validated best.
seed_everything: 0
patience: null
trainer:
  max_epochs: 36
  check_val_every_n_epoch: 6
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 128
    heads: 2
    semantic: mean
    anonymous: mean
    scales: [1]
    eval_patterns: 64
    train_patterns: 8
    mix_weight: 0.1
    context: structure
    rescale: true
    input_dropout: 0.5
    lr: 0.003
    weight_decay: 0.03
    schedule: cosine
    lr_warmup_epochs: 1
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Computers
    split: 60/20/20
