# GCN on ACMv9 → DBLPv7, with its default settings and no adaptation.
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
    source: ACMv9
    target: DBLPv7
