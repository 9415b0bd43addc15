# @package _global_
# Minutes on a CPU.
