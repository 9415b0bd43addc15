# @package _global_
# Consistency tuning of images on a GPU, with the learning rate and dropout of Geng et al. 2024.
defaults:
  - /objective: consistency
  - /student/default
  - /trainer/default
  - _self_

student:
  dropout: 0.2
trainer:
  steps: 100000
  batch_size: 128
  betas: [0.9, 0.999]
  lr: 1.0e-4
  warmup: 1000
  ema: 0.9999
  ema_lag: 9
  validate_every: 5000
  checkpoint_seconds: 600
  snapshots: 5
  compile_above: 500000
  keep: last
  patience: null
