# IDGL-ANCH on PubMed, with our consistency loss. The settings were chosen on validation.
seed_everything: 0
patience: null
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 10
model:
  class_path: zoo.IDGL
  init_args:
    anchors: 100
    hidden_channels: 32
    heads: 4
    threshold: 0.1
    input_share: 0.6
    refined_share: 0.3
    smoothness: 0.0
    consistency: 2.0
    max_refinements: 1
    dropout: 0.5
    refinement_dropout: 0.0
    input_dropout: 0.5
    lr: 0.03
    weight_decay: 0.0005
    schedule: cosine
    preset: classic
    connectivity: 0.03
data:
  class_path: datamodules.Benchmark
  init_args:
    name: PubMed
