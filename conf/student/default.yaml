# How the child of an image run differs from its parent. Each preset changes some of these values.
weights: average  # Parent weights to start from: average (the EMA) or raw.
dropout: 0.0  # Dropout probability of a U-Net.
lift: 0.15  # Shift of an imported diffusion model's time away from 0.
