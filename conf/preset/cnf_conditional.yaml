# @package _global_
# A CNF with conditions, such as a posterior.
defaults:
  - /embedding: gated
  - /field: planar
  - /solver: rk4
  - /coupling: one_sided
  - /objective: likelihood
  - /trainer/default
  - _self_

trainer:
  steps: auto
  optimizer: muon
  lr: 0.008
  weight_decay: auto
