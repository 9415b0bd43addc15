# Animate a two-dimensional flow, beside its ancestors.
#
#   flowrun animate run=mine out=flow.gif
defaults:
  - common
  - options/run
  - options/output
  - _self_

out: null  # Output file, .gif or .webp. The default is plots/flow.gif in the run.
chain: true  # Show the run's ancestors too.
n: 1500  # Number of points.
frames: 40  # Number of frames from the source to the data.
seed: 0  # Random seed for the points.
data:
  path: null  # New path of the run's table, if it has moved. Only conditions and categories require it.
