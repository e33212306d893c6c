# GIN on TreeNeighborsMatch. It needs a layer more than the tree is deep.
seed_everything: 0
patience: null
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 5
  gradient_clip_val: 1.0
model:
  class_path: zoo.GIN
  init_args:
    hidden_channels: 64
    num_layers: 4
    dropout: 0.0
    norm: layer
    linear_head: true
    lr: 0.001
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: TreeNeighborsMatch3
    batch_size: 32
