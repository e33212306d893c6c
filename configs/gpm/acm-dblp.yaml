# GPM on ACMv9 → DBLPv7, sized for a CPU. No label of that target is used: the settings were chosen
# on ACMv9 → Citationv1.
seed_everything: 0
patience: null
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 32
    semantic: mean
    anonymous: mean
    scales: [8]
    eval_patterns: 32
    train_patterns: 8
    mix_weight: 0.1
    input_dropout: 0.6
    dropout: 0.3
    dann: 0.2
    consistency: 1.0
    lr: 0.005
    weight_decay: 0.5
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.DomainShift
  init_args:
    source: ACMv9
    target: DBLPv7
