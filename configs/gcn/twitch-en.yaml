# GCN on Twitch-DE → Twitch-EN, with its default settings and no adaptation.
seed_everything: 0
patience: 50
trainer:
  max_epochs: 200
model:
  class_path: zoo.GCN
  init_args:
    hidden_channels: 64
data:
  class_path: datamodules.DomainShift
  init_args:
    source: Twitch-DE
    target: Twitch-EN
