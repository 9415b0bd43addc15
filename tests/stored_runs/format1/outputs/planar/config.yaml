data:
  _target_: flowrun.data.energies.U1
source:
  _target_: flowrun.data.base.Normal
model:
  _target_: flowrun.flows.planar.PlanarFlow
  depth: 4
coupling:
  _target_: flowrun.couplings.OneSided
objective:
  _target_: flowrun.objectives.ReverseKL
  anneal: 0.5
trainer:
  steps: 30
  batch_size: 16
  accumulate: 1
  optimizer: adam
  betas:
  - 0.9
  - 0.99
  lr: 0.01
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
  compile_above: 30000000
  tensorboard: false
seed: 0
