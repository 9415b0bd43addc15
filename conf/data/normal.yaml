# The standard normal distribution, with the dimension of the other end.
_target_: flowrun.data.distributions.Normal
