# The paper's method: gradients in constant memory, from a second, backward solve.
defaults:
  - adaptive
  - _self_

adjoint: true
