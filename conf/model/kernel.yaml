# The nonparametric rectified flow of Liu et al. 2022.
_target_: flowrun.models.flows.rectified.KernelFlow
bandwidth: 1.0  # Kernel bandwidth, in standardized units.
neighbours: 100  # Number of nearest pairs in each velocity estimate.
pairs: 10000  # Number of stored pairs. The run therefore contains rows of the data.
steps: 100  # Number of Euler steps, unless a command sets steps=.
