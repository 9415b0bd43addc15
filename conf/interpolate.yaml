# Decode the points between latents, as rows of images.
#
#   flowrun interpolate run=mine out=rows.png
#   flowrun interpolate run=mine input=two_photos out=row.png frames=12
defaults:
  - common
  - options/run
  - options/output
  - solver: euler
  - _self_

out: ???  # Output .png file, .npy file or directory.
input: null  # Directory of images to interpolate between. The default is random latents.
n: 6  # Number of rows, if the latents are random.
frames: 10  # Number of images in each row.
steps: null  # Number of network evaluations of a fixed-step solve. The default is an adaptive solve.
seed: 0  # Random seed for the latents.
label: null  # Class to condition on, by name or index, for a flow of labeled images.
