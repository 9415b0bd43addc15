task:
  name: translate
  backbone: resnet18.a1_in1k
  classifier_steps: 4
data:
  _target_: flowrun.data.images.Folder
  path: /tmp/project/photos/bright
  resolution: 8
  classes: null
  labels: false
  flip: true
  held_out: 0.05
  split_seed: 0
  skip_unreadable: false
source:
  _target_: flowrun.data.images.Folder
  path: /tmp/project/photos/dark
  resolution: 8
  classes: null
  labels: false
  flip: true
  held_out: 0.05
  split_seed: 0
  skip_unreadable: false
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
coupling:
  _target_: flowrun.couplings.Independent
objective:
  _target_: flowrun.objectives.Matching
  times: uniform
  huber: null
  l2: 0.0
  lpips: false
  features: 0.7
  label_dropout: 0.0
trainer:
  steps: 6
  batch_size: 4
  accumulate: 1
  optimizer: muon
  betas:
  - 0.9
  - 0.99
  lr: 0.006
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
seed: 0
