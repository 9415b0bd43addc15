# A continuous normalizing flow (Chen et al. 2018).
_target_: flowrun.models.flows.ode.CNF
trace: exact  # Divergence in training: exact or hutchinson. Evaluation is always exact.
tolerance: 1.0e-5  # Tolerance of every ODE solve outside training.
