data:
  _target_: flowrun.data.toys.Moons
  noise: 0.1
source:
  _target_: flowrun.data.base.Normal
model:
  _target_: flowrun.flows.ode.CNF
  trace: exact
  tolerance: 1.0e-05
field:
  _target_: flowrun.fields.mlp.MLP
  width: 16
  depth: 2
solver:
  _target_: flowrun.solvers.adaptive.Adaptive
  method: dopri5
  tolerance: 0.01
  adjoint: true
  max_steps: 2000
coupling:
  _target_: flowrun.couplings.OneSided
objective:
  _target_: flowrun.objectives.Likelihood
trainer:
  steps: 30
  batch_size: 16
  accumulate: 1
  optimizer: adam
  betas:
  - 0.9
  - 0.99
  lr: null
  warmup: 0.03
  decay: 0.7
  weight_decay: 0.0
  clip: 1.0
  ema: 0.995
  ema_lag: 20
  keep: best
  validate_every: 500
  patience: 20
  checkpoint_seconds: 5
  snapshots: 0
  compile_above: null
  tensorboard: false
seed: 0
