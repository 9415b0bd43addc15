# @package _global_
# A planar flow fitted to samples.
defaults:
  - /coupling: one_sided
  - /objective: likelihood
  - /trainer/default
  - _self_

trainer:
  steps: 20000
  lr: 0.01
