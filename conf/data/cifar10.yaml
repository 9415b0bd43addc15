# CIFAR-10.
defaults:
  - override /kind@_here_: image

_target_: flowrun.data.images.cifar10.CIFAR10
root: null  # Directory that has the binary or Python layout, or that receives the download. The default is the cache.
classes: null  # Classes to keep, such as [cat,dog]. The default is all of them.
labels: false  # Condition the flow on the class.
flip: true  # Mirror training images at random.
