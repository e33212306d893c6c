# GPM on TreeNeighborsMatch. Walks go down the tree, and must be as long as it is deep. The 128
# walks of a root reach every leaf up to depth 7.
seed_everything: 0
patience: null
trainer:
  max_epochs: 16
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 128
    heads: 1
    dropout: 0.0
    semantic: mean
    anonymous: mean
    scales: [3]
    train_patterns: 128
    end_product: true
    mix_weight: 0.0
    encoding: none
    layout: paper
    read_out: class_token
    label_smoothing: 0.0
    lr: 0.005
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: TreeNeighborsMatch3
    directed: true
    batch_size: 32
