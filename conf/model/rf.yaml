# A rectified flow (Liu et al. 2022).
_target_: flowrun.models.flows.rectified.RectifiedFlow
tolerance: 1.0e-5  # Tolerance of adaptive ODE solves.
start: 0.0  # Smallest time that the network receives.
