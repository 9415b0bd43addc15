# @package _global_
defaults:
  - run
  - new_run
  - relocation
  - copies
  - _self_

run: ???  # The parent run, as a name under output_dir or as a directory.
seed: 0  # Random seed for pair generation and batch sampling.
