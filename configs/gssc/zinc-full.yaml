# GSSC on ZINC-full with the authors' settings; of values that they sweep, the first. Never run to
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
    global_dropout: 0.1
    local_dropout: 0.0
    dropout: 0.1
    self_term: tied
    walk_steps: 20
    walk_channels: 28
    pooling: sum
    regression_loss: mae
    lr: 0.002
    weight_decay: 0.001
    schedule: cosine
    lr_warmup_epochs: 50
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ZINC-full
    batch_size: 128
