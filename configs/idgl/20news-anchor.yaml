# IDGL-ANCH on 20News, with the authors' settings. They read GloVe's vectors: --data.vectors FILE.
seed_everything: 0
patience: 10
trainer:
  max_epochs: 100
model:
  class_path: zoo.IDGL
  init_args:
    anchor_share: 0.4
    knn: 950
    hidden_channels: 128
    heads: 12
    threshold: 0.4
    input_share: 0.1
    refined_share: 0.3
    smoothness: 0.4
    connectivity: 0.0
    sparsity: 0.3
    tolerance: 1.0e-2
    max_refinements: 10
    dropout: 0.5
    refinement_dropout: 0.0
    input_dropout: 0.5
    lr: 0.001
    weight_decay: 0.0
data:
  class_path: datamodules.Benchmark
  init_args:
    name: 20News
    batch_size: 16
    seed: 0
