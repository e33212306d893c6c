# IDGL on CiteSeer, with the authors' settings, but stopped at 1,000 epochs (they allow 10,000).
seed_everything: 42
patience: 100
trainer:
  max_epochs: 1000
model:
  class_path: zoo.IDGL
  init_args:
    hidden_channels: 16
    heads: 1
    threshold: 0.3
    input_share: 0.6
    refined_share: 0.5
    smoothness: 0.4
    connectivity: 0.0
    sparsity: 0.2
    tolerance: 1.0e-3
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
    name: CiteSeer
