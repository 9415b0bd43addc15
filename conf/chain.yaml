# Train a rectified flow, reflow it, distill it and evaluate the result, as one job.
#
#   flowrun chain data=moons name=m
#   flowrun chain data=cifar10 name=c reflow.pairs.n=500000 hydra/launcher=slurm
#
# It takes the options of `train`. Options of the later stages have the prefix reflow., distill. or evaluate.
# Repeating the command resumes the chain.
defaults:
  - train
