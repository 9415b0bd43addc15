# The variance-preserving path, traversed at a constant speed.
_target_: flowrun.interpolants.ConstantSpeedVP
