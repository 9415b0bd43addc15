# @package _global_
# Regression on pairs that the parent generates, as in the paper.
model:
  _target_: flowrun.models.flows.rectified.DistilledFlow
