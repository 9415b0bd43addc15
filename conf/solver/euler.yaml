# @package _global_
# Euler's method, as in the paper.
solver: euler  # Method of a fixed-step solve: euler, midpoint or multistep.
