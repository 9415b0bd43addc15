# @package _global_
# Domain adaptation.
defaults:
  - /field: mlp_wide
  - /interpolant: linear
  - /coupling: by_class
  - /objective: matching_uniform
  - /trainer/default
  - _self_

trainer:
  steps: 1500
  lr: 0.002
  keep: last
  patience: null
