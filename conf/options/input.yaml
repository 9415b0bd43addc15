# @package _global_
defaults:
  - table_format@data
  - image_format@data
  - _self_

label: null  # Class to condition on, by name or index, for a flow of labeled images.
