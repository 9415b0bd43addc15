# @package _global_
# Chen et al., Fig. 4: planar flows of three depths on three energies.
hydra:
  sweeper:
    params:
      model: planar
      data: u1,u2,u3
      model.depth: 2,8,32
