# @package _global_
defaults:
  - /pairs: small
  - /student: small
  - /objective: reflow
  - /trainer: child_small
