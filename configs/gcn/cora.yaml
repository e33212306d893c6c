# GCN on Cora, with settings chosen on validation.
seed_everything: 42
model:
  class_path: zoo.GCN
  init_args:
    hidden_channels: 64
    num_layers: 3
    dropout: 0.5
    input_dropout: 0.2
    weight_decay: 1.0e-3
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
