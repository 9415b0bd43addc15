# @package _global_
# Reflow of a kernel flow, which stores the new pairs.
defaults:
  - /pairs/default
  - _self_

pairs:
  n: 10000
