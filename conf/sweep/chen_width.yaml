# @package _global_
# Chen et al., Fig. 4: CNFs of three widths on three energies.
hydra:
  sweeper:
    params:
      model: cnf
      data: u1,u2,u3
      field.width: 2,8,32
