# @package _global_
# A CNF fitted to an energy.
defaults:
  - /field: planar
  - /solver: rk4
  - /coupling: one_sided
  - /objective: reverse_kl
  - /trainer/default
  - _self_

trainer:
  # At higher rates, the masses of separate modes drift.
  lr: 0.002
