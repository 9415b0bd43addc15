# A directory of your own images.
defaults:
  - /options/image_format@_here_
  - _self_
  - override /kind@_here_: image

_target_: flowrun.data.images.folder.ImageFolder
path: ???  # Directory of images. Its subdirectories are the classes.
resolution: 32  # Side of each image after cropping and resizing, from 8 to 256 pixels.
channels: null  # Number of channels: 1 for grayscale, or 3 for color. The default is 1 if no image has any color.
classes: null  # Subdirectories to keep, such as [cat,dog]. The default is all of them.
labels: false  # Condition the flow on the class.
flip: true  # Mirror training images at random.
held_out: 0.05  # Fraction of the images for validation, and again for test. Each split has at most 5,000.
split_seed: 0  # Random seed for the split.
skip_unreadable: false  # Skip files that cannot be decoded, instead of stopping.
suffixes: null  # File suffixes that count as images, such as [png,jpg]. The default is every image format.
