# Maximum likelihood.
_target_: flowrun.training.objectives.Likelihood
