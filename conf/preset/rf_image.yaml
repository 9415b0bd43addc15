# @package _global_
# A rectified flow of images, under the selected recipe.
defaults:
  - /preset@_global_: rf_${recipe}_image
