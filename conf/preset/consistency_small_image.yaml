# @package _global_
# Consistency tuning of images in minutes on a CPU.
defaults:
  - /objective: consistency
  - /student/default
  - /trainer/default
  - _self_

objective:
  last_gap: 0.2
trainer:
  steps: 2900
  batch_size: 32
  optimizer: muon
  lr: 0.002
  validate_every: 500
  checkpoint_seconds: 30
  snapshots: 5
  compile_above: 1000000
  keep: last
  patience: null
