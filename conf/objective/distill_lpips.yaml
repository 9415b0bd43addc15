# Distillation with the LPIPS distance.
defaults:
  - matching
  - _self_

times: uniform
lpips: true
