# The path of the variance-exploding ODE.
_target_: flowrun.interpolants.VE
sigma_min: 0.01  # Smallest standard deviation of the noise.
sigma_max: 50.0  # Largest standard deviation of the noise. It should exceed every distance between standardized points.
data_scale: 0.5  # Standard deviation of the data that the network's preconditioning assumes. null only rescales.
