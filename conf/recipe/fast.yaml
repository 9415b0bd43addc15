# @package _global_
# The paper's network on a GPU, trained with Muon in bfloat16.
