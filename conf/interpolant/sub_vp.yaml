# The path of the sub-VP ODE.
defaults:
  - vp
  - _self_

_target_: flowrun.interpolants.SubVP
