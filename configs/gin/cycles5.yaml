# GIN on 5-cycles, with the width and the schedule of the GSSC recipe.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  gradient_clip_val: 1.0
model:
  class_path: zoo.GIN
  init_args:
    num_layers: 4
    hidden_channels: 64
    dropout: 0.0
    linear_head: true
    regression_loss: mae
    lr: 0.003
    weight_decay: 0.0
    schedule: cosine
    lr_warmup_epochs: 3
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cycles5
    batch_size: 16
