defaults:
  - override /kind@_here_: energy

_target_: flowrun.data.energies.U2
