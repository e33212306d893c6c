# IDGL on MRD, with the authors' settings. They read GloVe's vectors: --data.vectors FILE.
seed_everything: 0
patience: 10
trainer:
  max_epochs: 100
model:
  class_path: zoo.IDGL
  init_args:
    anchors: null
    knn: 350
    hidden_channels: 64
    heads: 5
    threshold: 0.4
    input_share: 0.5
    refined_share: 0.9
    smoothness: 0.2
    connectivity: 0.0
    sparsity: 0.1
    tolerance: 4.0e-2
    max_refinements: 10
    dropout: 0.5
    refinement_dropout: 0.01
    input_dropout: 0.5
    lr: 0.001
    weight_decay: 0.0
data:
  class_path: datamodules.Benchmark
  init_args:
    name: MRD
    batch_size: 16
    seed: 0
