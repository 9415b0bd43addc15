# Minibatch optimal transport.
_target_: flowrun.data.couplings.optimal_transport.OptimalTransport
block: 64  # Number of points in each assignment. Larger blocks give straighter flows and slower steps.
