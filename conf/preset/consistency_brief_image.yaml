# @package _global_
# Consistency tuning of an imported model, briefly, on a CPU.
defaults:
  - /objective: consistency
  - /student/default
  - /trainer/default
  - _self_

trainer:
  steps: 100
  batch_size: 16
  lr: 5.0e-5
  warmup: 0.1
  validate_every: 50
  checkpoint_seconds: 60
  keep: last
  patience: null
