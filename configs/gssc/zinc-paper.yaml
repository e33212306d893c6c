# GSSC on ZINC-12k with the authors' settings; of values that they sweep, the first. Never run to
# the end.
seed_everything: 0
patience: null
trainer:
  max_epochs: 2000
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    local: gine
    num_layers: 10
    hidden_channels: 64
    eigenpairs: 16
    global_dropout: 0.5
    local_dropout: 0.0
    dropout: 0.1
    walk_steps: 20
    walk_channels: 28
    pooling: sum
    regression_loss: mae
    lr: 0.001
    weight_decay: 1.0e-05
    schedule: cosine
    lr_warmup_epochs: 200
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ZINC
    batch_size: 32
