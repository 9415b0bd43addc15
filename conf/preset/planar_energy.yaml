# @package _global_
# A planar flow fitted to an energy.
defaults:
  - /coupling: one_sided
  - /objective: reverse_kl
  - /trainer/default
  - _self_

trainer:
  steps: 20000
  lr: 0.01
