# @package _global_
# A CNF fitted to samples.
defaults:
  - /embedding: gated  # only so that its options compose; conditions select another preset
  - /field: planar
  - /solver: rk4
  - /coupling: one_sided
  - /objective: likelihood
  - /trainer/default
  - _self_

trainer:
  steps: auto
  batch_size: 512
  optimizer: muon
  lr: auto
  weight_decay: auto
