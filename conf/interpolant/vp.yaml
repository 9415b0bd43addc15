# The path of the variance-preserving ODE.
_target_: flowrun.interpolants.VP
a: 19.9  # Slope of the noise rate: beta_max - beta_min of the diffusion.
b: 0.1  # Noise rate at the data: beta_min of the diffusion.
