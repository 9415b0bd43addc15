data:
  _target_: flowrun.data.table.Table
  path: /tmp/project/people.csv
  columns: null
  exclude: null
  condition:
  - age
  - site
  categorical: null
  grid: null
  bounds: null
  warp: null
  validation: 0.1
  test: 0.1
  split_seed: 0
  separator: null
  decimal: null
  header: null
  encoding: null
  missing: null
source:
  _target_: flowrun.data.base.Normal
model:
  _target_: flowrun.flows.ode.CNF
  trace: exact
  tolerance: 1.0e-05
field:
  _target_: flowrun.fields.planar.GatedPlanar
  width: 8
  hidden: 8
solver:
  _target_: flowrun.solvers.rk4.RK4
  steps: 10
  consistency: 0.1
  kinetic: 0.02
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
  keep: last
  validate_every: 5
  patience: 20
  checkpoint_seconds: 5
  snapshots: 0
  compile_above: null
  tensorboard: false
seed: 0
