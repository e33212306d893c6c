# GSSC on CLUSTER with the authors' settings; of values that they sweep, the first. Never run to the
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
    num_layers: 24
    hidden_channels: 36
    eigenpairs: 32
    global_dropout: 0.3
    local_dropout: 0.3
    dropout: 0.1
    walk_steps: 32
    walk_channels: 18
    head: normalised
    jumping_knowledge: true
    class_weights: batch
    lr: 0.001
    weight_decay: 0.2
    schedule: cosine
    lr_warmup_epochs: 5
data:
  class_path: datamodules.Benchmark
  init_args:
    name: CLUSTER
    batch_size: 16
