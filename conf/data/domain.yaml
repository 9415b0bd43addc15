# Labeled features. task=adapt turns data=table and data=images into this.
defaults:
  - /options/table_format@_here_
  - /options/image_format@_here_
  - _self_

_target_: flowrun.data.tables.domain.Domain
path: ???  # Table of features, or directory of images with one subdirectory for each class.
label: null  # Column of the classes. The default is the one named y, label, class or target.
backbone: vit_small_patch14_dinov2.lvd142m  # Name of the timm model that embeds images.
resolution: 224  # Side of the backbone's input, in pixels.
columns: null  # Feature columns. The default is every numeric column that is not an identifier.
exclude: null  # Columns to ignore.
split_seed: 0  # Random seed for the split into training and held-out rows.
suffixes: null  # File suffixes that count as images, such as [png,jpg]. The default is every image format.
