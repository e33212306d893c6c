# A W&B sweep, not a recipe: wandb sweep configs/sweep.yaml, then the `wandb agent` line it prints.
project: graph-zoo
program: zoo
method: bayes
run_cap: 30
metric:
  name: val/accuracy
  goal: maximize
# Each name is a flag of `fit`. Keep the dots: a nested `model:` would lock the run's whole config
# of that name.
parameters:
  model.lr: {distribution: log_uniform_values, min: 1.0e-3, max: 3.0e-2}
  model.weight_decay: {distribution: log_uniform_values, min: 1.0e-5, max: 5.0e-3}
  model.dropout: {values: [0.3, 0.5, 0.7]}
  model.heads: {values: [1, 2, 4]}
  model.input_share: {distribution: uniform, min: 0.5, max: 0.95}
  model.smoothness: {distribution: uniform, min: 0.0, max: 0.5}
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - fit
  - --config=configs/idgl/cora.yaml
  - --config=configs/wandb.yaml
  - --model.metric=accuracy  # the sweep and the checkpoint then go by the same score
  - ${args}
