# FGL on PubMed, with our first stage and distillation. The settings were chosen on validation.
seed_everything: 0
patience: null
trainer:
  max_epochs: 80
  check_val_every_n_epoch: 5
model:
  class_path: zoo.FGL
  init_args:
    least_squares: true
    unit_rows: true
    trees: 4
    hidden_channels: 32
    pseudo_label_hops: 8
    distillation: 1.0
    input_dropout: 0.5
    dropout: 0.5
    weight_decay: 0.002
    input_layer: true
    neighbours: 0
    adjacency_share: 0.8
    attention_share: 0.2
    hops: 2
    local_share: 0.7
    stage_epochs: 60
    estimator_lr: 0.2
    estimator_decay: 1.0e-06
    lr: 0.03
    schedule: cosine
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: PubMed
    scaling: none
