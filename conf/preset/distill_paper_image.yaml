# @package _global_
defaults:
  - /pairs: paper
  - /student: paper
  - /objective: distill_lpips
  - /trainer: child_paper
