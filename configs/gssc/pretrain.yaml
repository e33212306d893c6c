# Pretrains the weights `gssc-molecules` on RDKit's descriptors. All of it is ours.
seed_everything: 0
patience: null
trainer:
  max_epochs: 24
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GSSC
  init_args:
    preset: molecules
    pretrained: false
    descriptors: false
    pooling: sum
    head: wide
    head_layers: 2
    metric: loss
    lr: 0.003
    weight_decay: 0.02
    schedule: cosine
    lr_warmup_epochs: 0.3
data:
  class_path: datamodules.Benchmark
  init_args:
    name: HIV-descriptors
    batch_size: 128
