# @package _global_
# A short reflow or distillation of an imported model on a CPU.
