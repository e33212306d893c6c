# GSSC on ogbg-molhiv, with a short schedule that suits a CPU.
seed_everything: 0
patience: null
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    local: gatedgcn
    num_layers: 4
    hidden_channels: 64
    eigenpairs: 16
    local_dropout: 0.3
    walk_steps: 20
    walk_channels: 28
    lr: 0.002
    weight_decay: 0.1
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ogbg-molhiv
    batch_size: 128
