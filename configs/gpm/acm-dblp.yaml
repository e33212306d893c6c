# GPM on ACMv9 → DBLPv7, sized for a CPU. No target label is used. Add --model.dann or
# --model.ssreg to adapt.
seed_everything: 0
patience: null
trainer:
  max_epochs: 6
  check_val_every_n_epoch: 2
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 32
    dropout: 0.3
    mix_weight: 0.1
    lr: 0.002
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.DomainShift
  init_args:
    source: ACMv9
    target: DBLPv7
