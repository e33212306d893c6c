# GPS on ZINC-12k, with the size and the schedule of the GSSC recipe. Never run to the end.
seed_everything: 0
patience: null
trainer:
  max_epochs: 180
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPS
  init_args:
    num_layers: 6
    hidden_channels: 64
    attention_dropout: 0.5
    walk_steps: 20
    walk_channels: 28
    pooling: sum
    regression_loss: mae
    lr: 0.002
    weight_decay: 0.05
    schedule: cosine
    lr_warmup_epochs: 3
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ZINC
    batch_size: 64
