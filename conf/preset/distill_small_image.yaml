# @package _global_
# Distillation of images in minutes on a CPU.
defaults:
  - /objective: distill_huber
  - /pairs/default
  - /student/default
  - /trainer/default
  - _self_

pairs:
  n: 16000
  steps: 4
trainer:
  steps: 2000
  batch_size: 32
  optimizer: muon
  lr: 0.002
  validate_every: 500
  checkpoint_seconds: 30
  snapshots: 5
  compile_above: 1000000
