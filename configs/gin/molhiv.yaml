# GIN on ogbg-molhiv, with the size and the schedule of the short GSSC recipe.
seed_everything: 0
patience: null
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
model:
  class_path: zoo.GIN
  init_args:
    num_layers: 4
    hidden_channels: 64
    dropout: 0.1
    lr: 0.002
    weight_decay: 0.0
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ogbg-molhiv
    batch_size: 128
