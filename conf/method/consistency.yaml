# @package _global_
# Consistency tuning on the real data, with no pairs. The result samples in one step or two.
model:
  _target_: flowrun.models.flows.consistency.ConsistencyFlow
  second_time: 0.4  # Time at which the second step starts.
