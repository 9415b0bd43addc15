# Two concentric circles.
_target_: flowrun.data.synthetic.Circles
noise: 0.06  # Standard deviation of the Gaussian noise.
