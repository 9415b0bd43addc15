# @package _global_
# Reflow with the CIFAR-10 settings of Liu et al. 2022.
defaults:
  - /objective: matching_uniform
  - /pairs/default
  - /student/default
  - /trainer/default
  - _self_

pairs:
  n: 4000000
  solver: euler
  tolerance: 1.0e-5
student:
  weights: raw
  dropout: 0.1
trainer:
  steps: 300000
  batch_size: 128
  betas: [0.9, 0.999]
  lr: 2.0e-4
  warmup: 5000
  decay: 0.0
  ema: 0.9999
  ema_lag: 9
  keep: last
  validate_every: 5000
  patience: null
  checkpoint_seconds: 600
  snapshots: 6
  compile_above: 500000
