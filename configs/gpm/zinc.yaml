# GPM on ZINC-12k, sized for half an hour on one core. The walks never step straight back.
seed_everything: 0
patience: null
trainer:
  max_epochs: 90
  check_val_every_n_epoch: 5
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 64
    dropout: 0.0
    semantic: gru
    anonymous: mean
    scales: [7]
    p: 1000000000.0
    train_patterns: 32
    mix_weight: 1.0
    encoding_size: 20
    encoding_norm: true
    pooling: sum
    regression_loss: mae
    lr: 0.005
    weight_decay: 0.04
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ZINC
    batch_size: 64
