# IDGL's BiLSTM alone on MRD: the baseline without a graph.
seed_everything: 0
patience: 10
trainer:
  max_epochs: 100
model:
  class_path: zoo.IDGL
  init_args:
    num_layers: 0
    hidden_channels: 64
    input_dropout: 0.5
    lr: 0.001
    weight_decay: 0.0
data:
  class_path: datamodules.Benchmark
  init_args:
    name: MRD
    batch_size: 16
    seed: 0
