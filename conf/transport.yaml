# Map points from the source to the data, or back.
#
#   flowrun transport run=mine input=rows.csv out=latent.csv reverse=true
#   flowrun transport run=mine input=latent.csv out=again.csv
defaults:
  - common
  - options/run
  - options/input
  - options/output
  - options/copies
  - options/extrapolation
  - solver: euler
  - _self_

input: ???  # Input table, image or directory of images.
out: null  # Output table, .png file or directory. The default is CSV on standard output.
steps: null  # Number of network evaluations of a fixed-step solve. The default is an adaptive solve.
reverse: false  # Map from the data to the source.
frames: null  # For images, draw each trajectory as a row of this many frames in a .png file.
