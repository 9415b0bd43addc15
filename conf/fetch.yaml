# Download data and weights, for machines that have no network.
#
#   flowrun fetch what=[cifar10,dinov2,inception,lpips]
defaults:
  - common
  - _self_

what: [cifar10, fashion_mnist, dinov2, inception, lpips]  # Items to download. Any other name is a timm backbone.
data:
  root: null  # Directory that receives CIFAR-10 and Fashion-MNIST. The default is the cache.
