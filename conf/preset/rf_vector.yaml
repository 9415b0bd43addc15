# @package _global_
# A rectified flow of vectors.
defaults:
  - /embedding: gated  # only so that its options compose; conditions select another preset
  - /field: mlp
  - /interpolant: linear
  - /coupling: independent
  - /objective: matching
  - /trainer/default
  - _self_

trainer:
  steps: auto
  batch_size: 512
  optimizer: muon
  lr: auto
  weight_decay: auto
  validate_every: 1000
