# @package _global_
# The midpoint rule, with two evaluations for each step.
solver: midpoint
