# GSSC on Peptides-struct with the authors' settings; of values that they sweep, the first. Never
# run to the end.
seed_everything: 0
patience: null
trainer:
  max_epochs: 200
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    preset: classic
    local: gatedgcn
    num_layers: 3
    hidden_channels: 100
    eigenpairs: 31
    global_dropout: 0.1
    local_dropout: 0.1
    dropout: 0.1
    walk_steps: 0
    eigen_channels: 16
    regression_loss: mae
    lr: 0.001
    weight_decay: 0.1
    schedule: cosine
    lr_warmup_epochs: 10
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Peptides-struct
    batch_size: 128
