# A mixture of Gaussians. +data.standardise=false keeps the modes in place beside a normal source.
_target_: flowrun.data.synthetic.Gaussians
means: null  # Means of the modes, such as [[0,1],[2,3]]. The default is `modes` points on a ring.
deviations: 0.5  # Standard deviation of all modes, or a list with one for each.
weights: null  # Mixture weights. The default is equal weights.
modes: 8  # Number of modes on the ring.
radius: 4.0  # Radius of the ring.
