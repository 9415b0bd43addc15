# Distillation with a pseudo-Huber loss.
defaults:
  - matching
  - _self_

times: uniform
huber: 0.03
