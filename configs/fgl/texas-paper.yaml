# FGL on Texas with the paper's stages and loss. Its settings are not known, so these are the best
# of 200 random ones on validation.
seed_everything: 0
patience: 40
trainer:
  max_epochs: 200
model:
  class_path: zoo.FGL
  init_args:
    hidden_channels: 64
    neighbours: 10
    trees: 12
    adjacency_share: 0.1
    attention_share: 0.4
    hops: 1
    local_share: 0.1
    dropout: 0.5
    input_dropout: 0.3
    unit_rows: true
    pseudo_label_decay: 0.005
    estimator_decay: 0.0005
    lr: 0.03
    weight_decay: 0.005
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Texas
