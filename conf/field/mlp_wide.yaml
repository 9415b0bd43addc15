# A wide and shallow multilayer perceptron, for many features.
defaults:
  - mlp
  - _self_

width: 256
depth: 2
