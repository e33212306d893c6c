# IDGL on Cora with unlinked pairs linked at random. Tuned on validation at 0.25.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
model:
  class_path: zoo.IDGL
  init_args:
    hidden_channels: 32
    heads: 1
    threshold: 0.0
    input_share: 0.1
    refined_share: 0.1
    smoothness: 0.0
    consistency: 1.0
    max_refinements: 1
    dropout: 0.5
    refinement_dropout: 0.5
    input_dropout: 0.5
    lr: 0.03
    weight_decay: 0.0005
    schedule: cosine
    preset: classic
    input_layer: true
    rescale: true
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
    add_edges: 0.5
