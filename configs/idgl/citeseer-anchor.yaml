# IDGL-ANCH on CiteSeer, with our consistency loss. The settings were chosen on validation.
seed_everything: 0
patience: null
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 10
model:
  class_path: zoo.IDGL
  init_args:
    anchors: 200
    hidden_channels: 64
    heads: 1
    threshold: 0.1
    input_share: 0.8
    refined_share: 0.1
    smoothness: 0.0
    consistency: 2.0
    max_refinements: 1
    dropout: 0.5
    refinement_dropout: 0.5
    input_dropout: 0.5
    lr: 0.03
    weight_decay: 0.0005
    schedule: cosine
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: CiteSeer
