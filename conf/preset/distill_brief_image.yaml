# @package _global_
# Distillation of an imported model, briefly, on a CPU.
defaults:
  - /objective: distill_huber
  - /pairs/default
  - /student/default
  - /trainer/default
  - _self_

pairs:
  n: 256
  steps: 8
trainer:
  steps: 100
  batch_size: 16
  lr: 5.0e-5
  warmup: 0.1
  validate_every: 50
  checkpoint_seconds: 60
