# @package _global_
extrapolate: false  # Accept conditions far outside the range that the flow was trained on.
