# GSSC on ZINC-12k, sized for twenty minutes on one core. The polynomials and SOAP are our choices.
seed_everything: 0
patience: null
trainer:
  max_epochs: 160
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GSSC
  init_args:
    local: gine
    num_layers: 6
    hidden_channels: 64
    eigenpairs: 16
    laplacian: normalised
    phi: polynomial
    gain: per_channel
    global_dropout: 0.15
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
