# Test energy 4 of Rezende and Mohamed (2015).
defaults:
  - override /kind@_here_: energy

_target_: flowrun.data.energies.U4
