# GSSC on ogbg-molhiv with the authors' settings; of values that they sweep, the first. Never run to
# the end.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    preset: classic
    local: gatedgcn
    num_layers: 6
    hidden_channels: 64
    eigenpairs: 16
    global_dropout: 0.0
    local_dropout: 0.3
    dropout: 0.0
    walk_steps: 20
    walk_channels: 28
    lr: 0.0005
    weight_decay: 0.1
    schedule: cosine
    lr_warmup_epochs: 5
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ogbg-molhiv
    batch_size: 32
