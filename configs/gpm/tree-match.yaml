# GPM on TreeNeighborsMatch. Walks go down the tree, and must be as long as it is deep.
seed_everything: 0
patience: null
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 5
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 64
    dropout: 0.0
    semantic_dropout: 0.0
    scales: [3]
    train_patterns: 32
    mix_weight: 0.0
    encoding: none
    layout: paper
    read_out: class_token
    label_smoothing: 0.0
    lr: 0.001
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: TreeNeighborsMatch3
    directed: true
    batch_size: 32
