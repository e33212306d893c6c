# GCN on Cora's links, with settings chosen on validation.
seed_everything: 0
patience: 100
trainer:
  max_epochs: 400
model:
  class_path: zoo.GCN
  init_args:
    hidden_channels: 256
    num_layers: 1
    input_dropout: 0.8
    link_head: dot
    weight_decay: 0.0
    metric: roc_auc
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
    scaling: none
    task: link
