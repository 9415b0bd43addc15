# Two interleaved half circles.
_target_: flowrun.data.synthetic.Moons
noise: 0.1  # Standard deviation of the Gaussian noise.
