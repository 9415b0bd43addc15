# @package _global_
defaults:
  - /pairs: brief
  - /student: brief
  - /objective: reflow
  - /trainer: child_brief
