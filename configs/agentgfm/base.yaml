# The weights `agentgfm-base`. The epoch is chosen by the 1-shot accuracy on the sources.
seed_everything: 0
patience: null
trainer:
  max_epochs: 300
  check_val_every_n_epoch: 20
model:
  class_path: zoo.AgentGFM
  init_args:
    lr: 0.001
    schedule: cosine
data:
  class_path: datamodules.FewShot
  init_args:
    sources:
      [CiteSeer, PubMed, Computers, Wisconsin, Cornell, Chameleon, Squirrel, ACMv9, DBLPv7, BlogCatalog]
    target: Cora
    piece_nodes: 500
