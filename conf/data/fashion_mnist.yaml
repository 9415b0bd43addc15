# Fashion-MNIST.
defaults:
  - override /kind@_here_: image

_target_: flowrun.data.images.fashion_mnist.FashionMNIST
root: null  # Directory that has the four IDX files, or that receives the download. The default is the cache.
classes: null  # Classes to keep, such as [sneaker,bag]. The default is all of them.
labels: false  # Condition the flow on the class.
flip: false  # Mirror training images at random. Nearly all of its shoes point to the left.
