# @package _global_
# Chen et al., Fig. 5: maximum likelihood, by both models.
hydra:
  sweeper:
    params:
      model: cnf,planar
      data: circles,moons
