# The gated planar field of Chen et al., whose divergence has a closed form.
_target_: flowrun.models.fields.planar.GatedPlanar
width: auto  # Number of planar units. auto is 64 to 256, by the dimension of the data.
hidden: 32  # Width of the hypernetwork that computes their parameters from the time.
input_scale: auto  # Factor of the units' input weights and biases. auto falls from 2 to 1 as the dimension grows.
output_scale: auto  # Factor of the mean of the units' outputs. auto is a quarter of the width, and at least 24.
