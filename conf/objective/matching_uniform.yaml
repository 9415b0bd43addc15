# Flow matching with uniform times, as in the paper.
defaults:
  - matching
  - _self_

times: uniform
