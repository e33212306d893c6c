# A random forest of 500 trees on ogbg-molhiv. The atoms' context would crowd out the fingerprints.
seed_everything: 0
trainer:
  max_epochs: 1
model:
  class_path: zoo.Trees
  init_args:
    ensemble: forest
    context: none
    rounds_per_epoch: 500
    class_weights: [1, 10]
data:
  class_path: datamodules.Benchmark
  init_args:
    name: ogbg-molhiv
