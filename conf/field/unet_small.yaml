# A U-Net for a CPU.
defaults:
  - unet
  - _self_

width: auto  # Number of channels at the first level. auto is 32 for images of up to 1,024 values, and otherwise 64.
multipliers: [1, 1, 1]
blocks: 1
attention: []
patch: 2
group: 16
dropout: 0.0
max_frequency: 30.0
