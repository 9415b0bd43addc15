data:
  _target_: flowrun.data.images.Folder
  path: /tmp/project/photos
  resolution: 8
  classes: null
  labels: true
  flip: true
  held_out: 0.05
  split_seed: 0
  skip_unreadable: false
source:
  _target_: flowrun.data.base.Normal
model:
  _target_: flowrun.flows.rectified.RectifiedFlow
  tolerance: 0.0002
  start: 0.0
field:
  _target_: flowrun.fields.unet.UNet
  width: 8
  multipliers:
  - 1
  blocks: 1
  attention: []
  patch: 2
  group: 16
  dropout: 0.0
  precision: auto
interpolant:
  _target_: flowrun.interpolants.Linear
pairs:
  n: 12
  origin: source
  steps: 2
  tolerance: 0.001
  guidance: 0.0
objective:
  _target_: flowrun.objectives.Matching
  times: u_shaped
  huber: null
  l2: 0.0
  lpips: false
  features: 0.0
  label_dropout: 0.0
trainer:
  steps: 4
  batch_size: 64
  accumulate: 1
  optimizer: muon
  betas:
  - 0.9
  - 0.99
  lr: 0.002
  warmup: 0.03
  decay: 0.7
  weight_decay: 0.0
  clip: 1.0
  ema: 0.995
  ema_lag: 20
  keep: last
  validate_every: 250
  patience: 20
  checkpoint_seconds: 30
  snapshots: 0
  compile_above: 1000000
  tensorboard: false
student:
  weights: average
  dropout: 0.0
  lift: 0.15
seed: 0
