# GSSC on PascalVOC-SP with the authors' settings; of values that they sweep, the first. Never run
# to the end.
seed_everything: 0
patience: null
trainer:
  max_epochs: 300
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    local: gatedgcn
    num_layers: 4
    hidden_channels: 96
    eigenpairs: 63
    global_dropout: 0.5
    local_dropout: 0.0
    dropout: 0.0
    walk_steps: 0
    eigen_channels: 16
    self_term: none
    projections: false
    head: normalised
    class_weights: batch
    lr: 0.002
    weight_decay: 0.1
    schedule: cosine
    lr_warmup_epochs: 10
data:
  class_path: datamodules.Benchmark
  init_args:
    name: PascalVOC-SP
    batch_size: 32
