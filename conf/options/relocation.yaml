# @package _global_
data:
  path: null  # New path of the run's table or image directory, if it has moved.
  root: null  # New directory of CIFAR-10 or Fashion-MNIST, if it has moved.
source:
  path: null  # New path of the source of a translation or an adaptation, if it has moved.
