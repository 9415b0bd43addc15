# @package _global_
# The CIFAR-10 settings of Liu et al. 2022.
defaults:
  - /field: unet_paper
  - /interpolant: linear
  - /coupling: independent
  - /objective: image
  - /trainer/default
  - _self_

model:
  start: 1.0e-3
trainer:
  steps: 800000
  batch_size: 128
  betas: [0.9, 0.999]
  lr: 2.0e-4
  warmup: 5000
  decay: 0.0
  ema: 0.999999
  ema_lag: 9
  keep: last
  validate_every: 5000
  patience: null
  checkpoint_seconds: 600
  snapshots: 16
  compile_above: 500000
