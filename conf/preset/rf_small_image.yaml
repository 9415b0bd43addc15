# @package _global_
# Images in minutes on a CPU.
defaults:
  - /field: unet_small
  - /interpolant: linear
  - /coupling: independent
  - /objective: image_logit_normal
  - /trainer/default
  - _self_

model:
  # At this tolerance, encoding and decoding an image changes it by about one intensity level.
  tolerance: 2.0e-4
trainer:
  steps: 5000
  batch_size: 32
  optimizer: muon
  lr: 0.006
  validate_every: 500
  checkpoint_seconds: 30
  snapshots: 5
  compile_above: 1000000
