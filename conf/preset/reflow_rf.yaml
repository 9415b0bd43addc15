# @package _global_
defaults:
  - /pairs: default
  - /objective: reflow
  - /trainer: child
