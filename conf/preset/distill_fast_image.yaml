# @package _global_
# Distillation of images on a GPU.
defaults:
  - /objective: distill_lpips
  - /pairs/default
  - /student/default
  - /trainer/default
  - _self_

pairs:
  n: 1000000
  steps: 24
student:
  dropout: 0.1
trainer:
  steps: 50000
  batch_size: 256
  betas: [0.9, 0.999]
  lr: 1.0e-4
  warmup: 1000
  ema: 0.9999
  ema_lag: 9
  keep: last
  validate_every: 5000
  patience: null
  checkpoint_seconds: 600
  snapshots: 5
  compile_above: 500000
