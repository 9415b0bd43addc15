# @package _global_
defaults:
  - /pairs: fast
  - /student: fast
  - /objective: reflow
  - /trainer: child_fast
