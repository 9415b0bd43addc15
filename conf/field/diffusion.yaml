# The noise predictor of a diffusers model. `flowrun import` sets its options.
_target_: flowrun.models.fields.diffusion.NoisePredictor
network: ???  # Config of the diffusers UNet2DModel.
steps: ???  # Number of steps of the diffusion.
lift: 0.0  # Shift of the network's time away from 0.
