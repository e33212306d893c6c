# FGL on Cora with the paper's stages and loss. Its settings are not known, so these are the best
# of 200 random ones on validation.
seed_everything: 0
patience: 40
trainer:
  max_epochs: 200
model:
  class_path: zoo.FGL
  init_args:
    hidden_channels: 64
    neighbours: 0
    trees: 8
    adjacency_share: 0.5
    attention_share: 0.3
    hops: 2
    local_share: 0.0
    dropout: 0.5
    input_dropout: 0.8
    unit_rows: false
    pseudo_label_decay: 5.0e-05
    estimator_decay: 5.0e-05
    lr: 0.005
    weight_decay: 0.005
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
