# IDGL on Cora with each edge dropped at random. The authors try 0.25, 0.5 and 0.75.
seed_everything: 42
patience: 100
trainer:
  max_epochs: 10000
model:
  class_path: zoo.IDGL
  init_args:
    hidden_channels: 16
    heads: 4
    threshold: 0.0
    input_share: 0.7
    refined_share: 0.1
    smoothness: 0.2
    connectivity: 0.0
    sparsity: 0.0
    tolerance: 4.0e-5
    max_refinements: 10
    dropout: 0.5
    refinement_dropout: 0.5
    input_dropout: 0.5
    lr: 0.01
    weight_decay: 5.0e-4
    metric: loss
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
    delete_edges: 0.5
