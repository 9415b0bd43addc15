# Turn a diffusers DDPM, or a checkpoint of the paper's code, into a rectified-flow run.
#
#   flowrun import from=google/ddpm-cifar10-32 name=teacher
#   flowrun import from=checkpoint_8.pth data=cifar10
#
# With data=, the run can be evaluated against those images.
defaults:
  - common
  - kind@data: image
  - kind@source: vector
  - data: null
  - data@source: normal
  - model: rf
  - interpolant: linear
  - _self_

from: ???  # The model, as a name on the Hugging Face hub, a directory or a .pth file.
rank: 1  # The k of a k-rectified flow: 2 for a model that has been reflowed once.
steps: null  # Step count of a distilled checkpoint. The default is 1 for a distilled one.
name: null  # Name of the run. The default is made from the model's name and a hash.
overwrite: false  # Delete the results of an existing run of this name, and start again.
model:
  tolerance: 2.0e-4
