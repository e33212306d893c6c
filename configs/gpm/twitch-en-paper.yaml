# GPM on Twitch-DE → Twitch-EN, choosing the epoch on a fifth of the target's labels, with the
# authors' settings. Never run to the end. lr is the schedule's peak, their 0.01 / 160.
seed_everything: 0
patience: 10
trainer:
  max_epochs: 1000
  check_val_every_n_epoch: 10
  gradient_clip_val: 1.0
model:
  class_path: zoo.GPM
  init_args:
    hidden_channels: 256
    dropout: 0.3
    scale_mode: mask
    sampling: independent
    encoding: rwse
    encoding_size: 8
    anonymous: gru
    mix_weight: 1.0
    label_smoothing: 0.0
    lr: 6.25e-05
    weight_decay: 0.01
    schedule: inverse_sqrt
data:
  class_path: datamodules.DomainShift
  init_args:
    source: Twitch-DE
    target: Twitch-EN
    target_val: 0.2
