# GSSC on Peptides-func, with a short schedule that suits a CPU.
seed_everything: 0
patience: null
trainer:
  max_epochs: 25
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    local: gine
    num_layers: 3
    hidden_channels: 64
    eigenpairs: 31
    walk_steps: 20
    walk_channels: 16
    head: halving
    head_layers: 2
    lr: 0.003
    weight_decay: 0.05
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Peptides-func
    batch_size: 32
