# Flow matching for a first flow of images.
defaults:
  - matching
  - _self_

times: uniform
label_dropout: 0.1
