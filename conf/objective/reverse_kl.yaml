# Density matching.
_target_: flowrun.training.objectives.ReverseKL
anneal: 0.5  # Fraction of training over which the target moves from the source to the energy.
