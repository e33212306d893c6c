# IDGL-ANCH on Cora, with the authors' settings.
seed_everything: 42
patience: 100
trainer:
  max_epochs: 10000
model:
  class_path: zoo.IDGL
  init_args:
    anchors: 1000
    hidden_channels: 16
    heads: 4
    threshold: 0.0
    input_share: 0.8
    refined_share: 0.1
    smoothness: 0.2
    connectivity: 0.0
    sparsity: 0.1
    tolerance: 8.5e-5
    max_refinements: 10
    dropout: 0.6
    refinement_dropout: 0.0
    input_dropout: 0.5
    lr: 0.01
    weight_decay: 5.0e-4
    metric: loss
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
