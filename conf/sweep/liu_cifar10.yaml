# @package _global_
# Liu et al., Table 1: rectified flow and the VP and sub-VP ODEs. With `chain`, their distillations too.
hydra:
  sweeper:
    params:
      model: rf
      data: cifar10
      interpolant: linear,vp,sub_vp
