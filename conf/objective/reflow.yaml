# Flow matching with most times near the two ends.
defaults:
  - matching
  - _self_

times: u_shaped
