# GPM on Cora's links, sized for a CPU. Held-out edges reach no walk and no encoding.
seed_everything: 0
patience: null
trainer:
  max_epochs: 8
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 64
    mix_weight: 0.1
    lr: 0.002
    schedule: cosine
    lr_warmup_epochs: 1
    metric: roc_auc
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
    scaling: none
    task: link
