# @package _global_
# The paper's network on a GPU, trained with Muon in bfloat16.
defaults:
  - /field: unet
  - /interpolant: linear
  - /coupling: independent
  - /objective: image_logit_normal
  - /trainer/default
  - _self_

model:
  # At this tolerance, encoding and decoding an image changes it by about one intensity level.
  tolerance: 2.0e-4
trainer:
  steps: 150000
  batch_size: 256
  optimizer: muon
  lr: 1.0e-3
  warmup: 1000
  weight_decay: 0.01
  ema: 0.999999
  ema_lag: 9
  keep: last
  validate_every: 2500
  patience: null
  checkpoint_seconds: 600
  snapshots: 10
  compile_above: 500000
