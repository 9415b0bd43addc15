# @package _global_
# A kernel flow, which is not trained.
defaults:
  - /interpolant: linear
  - /coupling: independent
