# The U-Net of Liu et al. in float32.
defaults:
  - unet
  - _self_

precision: float32
