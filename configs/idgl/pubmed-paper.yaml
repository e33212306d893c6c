# IDGL-ANCH on PubMed, with the authors' settings.
seed_everything: 42
patience: 100
trainer:
  max_epochs: 10000
model:
  class_path: zoo.IDGL
  init_args:
    anchors: 700
    hidden_channels: 16
    heads: 6
    threshold: 0.1
    input_share: 0.7
    refined_share: 0.3
    smoothness: 0.0
    connectivity: 0.03
    sparsity: 0.0
    tolerance: 8.0e-5
    max_refinements: 10
    dropout: 0.5
    refinement_dropout: 0.0
    lr: 0.01
    weight_decay: 5.0e-4
    metric: loss
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: PubMed
