# @package _global_
# Consistency tuning of a rectified flow of vectors.
defaults:
  - /objective: consistency
  - /trainer/default
  - _self_

trainer:
  steps: auto
  batch_size: 512
  optimizer: muon
  lr: 0.007
  validate_every: 1000
  keep: last
  patience: null
