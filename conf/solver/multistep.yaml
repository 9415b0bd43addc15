# @package _global_
# A multistep method, which reuses earlier evaluations. It is the most accurate for its cost.
solver: multistep
