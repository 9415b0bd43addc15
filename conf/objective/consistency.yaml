# Consistency tuning, for `distill method=consistency`.
_target_: flowrun.training.consistency.ConsistencyLoss
first_gap: 0.3  # Difference between the two times of the loss, at the start of training.
last_gap: 0.1  # The same difference at the end of training.
huber: 0.01  # Threshold of the pseudo-Huber loss.
