# GSSC on Peptides-func, sized for a quarter of an hour on one core. The wide head, the polynomials
# and SOAP are our choices.
seed_everything: 0
patience: null
trainer:
  max_epochs: 32
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GSSC
  init_args:
    preset: classic
    num_layers: 3
    hidden_channels: 64
    eigenpairs: 16
    laplacian: normalised
    phi: polynomial
    gain: per_channel
    walk_steps: 12
    walk_channels: 16
    head: wide
    head_dropout: 0.3
    lr: 0.003
    weight_decay: 0.05
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Peptides-func
    batch_size: 64
