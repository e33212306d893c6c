# GSSC counts the 3-cycles through each node, from the whole spectrum and without return
# probabilities, which would give the answer away. The adjacency matrix, the polynomials and SOAP
# are our choices.
seed_everything: 0
patience: null
trainer:
  max_epochs: 40
  gradient_clip_val: 1.0
optimizer:
  class_path: zoo.SOAP
model:
  class_path: zoo.GSSC
  init_args:
    num_layers: 2
    hidden_channels: 32
    eigenpairs: 30
    laplacian: adjacency
    phi: polynomial
    phi_channels: 7
    gain: per_channel
    norm: none
    walk_steps: 0
    head: linear
    regression_loss: mae
    lr: 0.006
    weight_decay: 0.0
    schedule: cosine
    lr_warmup_epochs: 1
data:
  class_path: datamodules.Benchmark
  init_args:
    name: Cycles3
    batch_size: 16
