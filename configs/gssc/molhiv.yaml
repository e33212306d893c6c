# The pretrained GSSC, fine-tuned on ogbg-molhiv with RDKit's descriptors beside its read-out. All
# of that is ours.
seed_everything: 0
patience: null
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
model:
  class_path: zoo.GSSC
  init_args:
    pretrained: true
    descriptors: true
    local_dropout: 0.1
    dropout: 0.1
    lr: 0.0005
    weight_decay: 0.1
    schedule: cosine
    lr_warmup_epochs: 0.5
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ogbg-molhiv
    batch_size: 128
