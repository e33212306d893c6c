# GIN on Peptides-func, with the width and the schedule of the short GSSC recipe.
seed_everything: 0
patience: null
trainer:
  max_epochs: 25
  gradient_clip_val: 1.0
model:
  class_path: zoo.GIN
  init_args:
    num_layers: 5
    hidden_channels: 64
    dropout: 0.0
    lr: 0.003
    weight_decay: 0.0
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Peptides-func
    batch_size: 32
