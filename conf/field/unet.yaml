# The U-Net of Liu et al.
_target_: flowrun.models.fields.unet.UNet
width: 128  # Number of channels at the first level, before its multiplier.
multipliers: [1, 2, 2, 2]  # Multiplier of the width at each level.
blocks: 4  # Number of residual blocks at each level.
attention: [16]  # Resolutions that have attention.
patch: 1  # Side of the pixel patches that enter the network as one position.
group: 4  # Minimum number of channels in a normalization group.
dropout: 0.15  # Dropout probability.
precision: auto  # Use bfloat16 where the hardware has it (auto), or always float32.
max_frequency: 999.0  # Highest angular frequency in the embedding of the time.
