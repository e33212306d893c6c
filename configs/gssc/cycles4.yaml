# GSSC counts the 4-cycles through each node, from the whole spectrum and without return
# probabilities, which would give the answer away.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    num_layers: 3
    hidden_channels: 64
    eigenpairs: 29
    gain: per_channel
    norm: layer
    walk_steps: 0
    regression_loss: mae
    lr: 0.003
    weight_decay: 0.0
    schedule: cosine
    lr_warmup_epochs: 3
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cycles4
    batch_size: 16
