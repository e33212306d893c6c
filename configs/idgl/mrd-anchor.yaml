# IDGL-ANCH on MRD, with the authors' settings. They read GloVe's vectors: --data.vectors FILE.
seed_everything: 0
patience: 10
trainer:
  max_epochs: 100
model:
  class_path: zoo.IDGL
  init_args:
    anchor_share: 0.4
    knn: 400
    hidden_channels: 64
    heads: 4
    threshold: 0.7
    input_share: 0.5
    refined_share: 0.75
    smoothness: 0.2
    connectivity: 0.0
    sparsity: 0.0
    tolerance: 3.0e-2
    max_refinements: 10
    dropout: 0.5
    refinement_dropout: 0.0
    input_dropout: 0.5
    lr: 0.001
    weight_decay: 0.0
data:
  class_path: datamodules.Benchmark
  init_args:
    name: MRD
    batch_size: 16
    seed: 0
