data:
  _target_: flowrun.data.toys.Moons
  noise: 0.1
source:
  _target_: flowrun.data.base.Normal
model:
  _target_: flowrun.flows.rectified.KernelFlow
  bandwidth: 1.0
  neighbours: 100
  pairs: 200
  steps: 10
interpolant:
  _target_: flowrun.interpolants.Linear
coupling:
  _target_: flowrun.couplings.Independent
seed: 0
