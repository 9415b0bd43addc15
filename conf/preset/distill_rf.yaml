# @package _global_
# Distillation of a rectified flow of vectors.
defaults:
  - /objective: matching_uniform
  - /pairs/default
  - /trainer/default
  - _self_

pairs:
  steps: 32
  tail_fraction: 0.01
trainer:
  batch_size: 512
  validate_every: 1000
