# @package _global_
# Image translation in minutes on a CPU.
defaults:
  - /field: unet_small
  - /interpolant: linear
  - /coupling: independent
  - /objective: translate
  - /trainer/default
  - _self_

model:
  # At this tolerance, encoding and decoding an image changes it by about one intensity level.
  tolerance: 2.0e-4
trainer:
  steps: 1600
  batch_size: 32
  optimizer: muon
  lr: 0.006
  validate_every: 250
  checkpoint_seconds: 30
  snapshots: 2
  compile_above: 1000000
  # About 100 held-out images are too few to select weights by.
  keep: last
