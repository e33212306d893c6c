# FGL on Texas, with our first stage and distillation. The settings were chosen on Texas's
# validation nodes. They are too few to choose an epoch by accuracy, so the last one is taken.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 100
model:
  class_path: zoo.FGL
  init_args:
    least_squares: true
    unit_rows: true
    trees: 4
    distillation: 3.0
    pseudo_label_hops: 8
    neighbours: 10
    hops: 0
    input_dropout: 0.0
    dropout: 0.2
    stage_epochs: 60
    estimator_lr: 0.05
    lr: 0.03
    weight_decay: 0.0005
    schedule: cosine
    preset: classic
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Texas
    scaling: none
