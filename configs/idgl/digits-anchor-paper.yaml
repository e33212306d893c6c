# IDGL-ANCH on Digits, with the authors' settings.
seed_everything: 7545
patience: 100
trainer:
  max_epochs: 10000
model:
  class_path: zoo.IDGL
  init_args:
    anchors: 1500
    knn: 24
    hidden_channels: 16
    heads: 8
    threshold: 0.65
    input_share: 0.3
    refined_share: 0.3
    smoothness: 0.4
    connectivity: 0.1
    sparsity: 0.0
    tolerance: 1.0e-4
    max_refinements: 10
    warmup_epochs: 120
    dropout: 0.5
    refinement_dropout: 0.4
    lr: 0.01
    weight_decay: 5.0e-4
    metric: loss
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Digits
