# GPS on ZINC-12k, with the size, the optimiser and about the CPU time of the GSSC recipe.
seed_everything: 0
patience: null
trainer:
  max_epochs: 45
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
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
    lr: 0.004
    weight_decay: 0.04
    schedule: cosine
    lr_warmup_epochs: 3
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ZINC
    batch_size: 64
