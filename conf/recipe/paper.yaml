# @package _global_
# The paper's settings.
