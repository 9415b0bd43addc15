# Entropic optimal transport that keeps classes together, for task=adapt.
_target_: flowrun.data.couplings.class_ot.ClassRegularizedOT
components: 64  # Number of principal components in which the two domains are compared.
entropy: 0.05  # Entropic regularization of the transport plan, relative to a mean cost of 1.
classes: 1.0  # Cost of pairing a row with a class that its neighbors are not paired with. 0 gives plain OT.
neighbours: 10  # Number of nearest neighbors in the label propagation graph.
rounds: 10  # Number of alternations between the plan and the label propagation.
