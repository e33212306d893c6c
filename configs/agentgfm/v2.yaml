# The weights `agentgfm-v2`. They learn from generated graphs and three real ones. The target is
# only scored.
seed_everything: 0
patience: null
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.AgentGFM
  init_args:
    encoder: mixing
    svd_channels: 64
    steps: 10
    hidden_channels: 32
    key_channels: 8
    gate_channels: 8
    refinements: 5
    activity_weight: 0.002
    lr: 0.01
    weight_decay: 0.01
    schedule: cosine
    lr_warmup_epochs: 0.1
data:
  class_path: datamodules.FewShot
  init_args:
    sources: [ACMv9, BlogCatalog, Actor]
    generated: 700
    piece_nodes: 3000
    episodes: 8
    draws: 20
    target: Flickr-small
