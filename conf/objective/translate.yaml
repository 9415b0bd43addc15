# Flow matching partly in a domain classifier's features. With features=1, patterns that it ignores can grow.
defaults:
  - matching
  - _self_

times: uniform
features: 0.7
