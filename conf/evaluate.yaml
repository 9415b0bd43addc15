# Compute the metrics of a run.
#
#   flowrun evaluate run=mine
#   flowrun evaluate run=mine steps=10 n=50000
defaults:
  - common
  - options/run
  - options/relocation
  - solver: euler
  - _self_

n: null  # Number of samples. The default is 10,000 rows, 50,000 images on a GPU, or 1,000 images on a CPU.
steps: null  # Number of network evaluations of a fixed-step solve for sampling. The default is an adaptive solve, which densities always use.
checkpoint: best  # Weights to evaluate: best, last, the step of a snapshot, or all for every snapshot.
features: null  # Image features: inception, dinov2, both or none. The default is both on a GPU and dinov2 on a CPU.
inception_weights: null  # Path of a local copy of the standard Inception weights.
bits: 0  # Number of test images on which to estimate bits per dimension.
guidance: 0.0  # Guidance weight, for a flow of labeled images.
pixels: null  # Conversion to 8 bits: round or truncate. The default is truncate under recipe=paper, and otherwise round.
