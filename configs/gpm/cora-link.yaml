# GPM on Cora's links, sized for a CPU. Held-out edges reach no walk and no encoding.
seed_everything: 0
patience: null
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 64
    semantic: mean
    anonymous: mean
    scales: [2, 4]
    train_patterns: 8
    read_out: start_node
    mix_weight: 0.1
    rescale: true
    input_dropout: 0.8
    dropout: 0.3
    link_head: dot
    lr: 0.005
    weight_decay: 1.0
    schedule: cosine
    lr_warmup_epochs: 1
    metric: roc_auc
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cora
    scaling: none
    task: link
    batch_size: 1024
