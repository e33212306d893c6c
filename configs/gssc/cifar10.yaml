# GSSC on CIFAR10 with the authors' settings; of values that they sweep, the first. Never run to the
# end.
seed_everything: 0
patience: null
trainer:
  max_epochs: 300
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    local: gatedgcn
    num_layers: 3
    hidden_channels: 52
    eigenpairs: 32
    global_dropout: 0.1
    local_dropout: 0.1
    dropout: 0.1
    walk_steps: 0
    eigen_channels: 16
    head: normalised
    head_layers: 2
    lr: 0.005
    weight_decay: 0.01
    schedule: cosine
    lr_warmup_epochs: 5
data:
  class_path: datamodules.Benchmark
  init_args:
    name: CIFAR10
    batch_size: 16
    directed: true
