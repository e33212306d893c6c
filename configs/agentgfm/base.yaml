# The weights `agentgfm-base`. The epoch is chosen by the 1-shot accuracy on the sources.
seed_everything: 0
patience: null
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 5
model:
  class_path: zoo.AgentGFM
data:
  class_path: datamodules.FewShot
  init_args:
    sources: [CiteSeer, PubMed, Computers, Wisconsin, Cornell, Chameleon, Squirrel]
    target: Cora
    piece_nodes: 1000
