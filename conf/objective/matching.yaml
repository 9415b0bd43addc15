# The flow matching loss.
_target_: flowrun.training.objectives.FlowMatchingLoss
times: null  # Distribution of the time: uniform (the paper's), logit_normal, u_shaped or late. The default is late for a normal source, and otherwise u_shaped.
huber: null  # Threshold of a pseudo-Huber loss, for reflow and distill. The default is the squared error.
l2: 0.0  # Weight of the sum of the network's squared parameters.
lpips: false  # Train a one-step image generator with the LPIPS distance.
features: 0.0  # Fraction of the loss that is measured in a domain classifier's features. The paper uses 1.
label_dropout: 0.0  # Fraction of the labels that is hidden in training, which enables guidance.
references: auto  # Number of further data points that each target is averaged over, which lowers its variance. auto is 128 where that applies, in up to 16 dimensions.
