# @package _global_
# Distillation of a kernel flow into a network.
defaults:
  - /field: mlp
  - /objective: matching_uniform
  - /pairs/default
  - /trainer/default
  - _self_

pairs:
  n: 10000
trainer:
  batch_size: 512
  validate_every: 1000
