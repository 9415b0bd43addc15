# Two interleaved spirals.
_target_: flowrun.data.synthetic.Spirals
noise: 0.1  # Standard deviation of the Gaussian noise.
