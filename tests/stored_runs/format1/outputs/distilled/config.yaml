data:
  _target_: flowrun.data.toys.Circles
  noise: 0.06
source:
  _target_: flowrun.data.base.Normal
field:
  _target_: flowrun.fields.mlp.MLP
  width: 16
  depth: 2
model:
  _target_: flowrun.flows.rectified.Distilled
  steps: 2
  start: 0.0
pairs:
  n: 100
  origin: source
  steps: null
  tolerance: 0.001
  guidance: 0.0
objective:
  _target_: flowrun.objectives.Matching
  times: uniform
  huber: null
  l2: 0.0
  lpips: false
  features: 0.0
  label_dropout: 0.0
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
  validate_every: 1000
  patience: 20
  checkpoint_seconds: 5
  snapshots: 0
  compile_above: null
  tensorboard: false
seed: 0
