# Make unusual inputs more like the data: solve to the source, shrink the latent, and solve back.
#
#   flowrun edit run=mine input=collage.png out=edited.png strength=0.1
defaults:
  - common
  - options/run
  - options/input
  - options/output
  - options/copies
  - solver: euler
  - _self_

input: ???  # Input table, image or directory of images.
out: null  # Output table, .png file or directory. The default is CSV on standard output.
steps: null  # Number of network evaluations of a fixed-step solve. The default is an adaptive solve.
strength: 0.05  # Size of the edit, from 0 (no change) to 1.
seed: 0  # Random seed for the noise that is mixed into the latent. With null there is none, which smooths the result.
