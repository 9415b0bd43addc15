# @package _global_
# A rectified flow of vectors with conditions, such as a posterior.
defaults:
  - /embedding: gated
  - /field: modulated
  - /interpolant: linear
  - /coupling: independent
  - /objective: matching
  - /trainer/default
  - _self_

trainer:
  steps: auto
  batch_size: 512
  optimizer: muon
  lr: 0.01
  weight_decay: auto
  validate_every: 1000
