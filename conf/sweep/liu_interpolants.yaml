# @package _global_
# Liu et al.: the straight path against those of diffusion, on a toy.
hydra:
  sweeper:
    params:
      model: rf
      data: gaussians
      interpolant: linear,vp,sub_vp,constant_speed_vp,ve
