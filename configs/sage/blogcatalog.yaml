# GraphSAGE on BlogCatalog; not tuned.
seed_everything: 0
patience: 100
trainer:
  max_epochs: 400
model:
  class_path: zoo.SAGE
  init_args:
    hidden_channels: 64
    weight_decay: 0.0
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: BlogCatalog
    split: 50/25/25
    scaling: binary
