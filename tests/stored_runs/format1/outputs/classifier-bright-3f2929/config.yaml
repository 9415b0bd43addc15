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
seed: 0
model:
  _target_: flowrun.pretrained.DomainClassifier
  backbone: resnet18.a1_in1k
trainer:
  steps: 4
  batch_size: 32
  accumulate: 1
  optimizer: adam
  betas:
  - 0.9
  - 0.99
  lr: 0.0003
  warmup: 0.1
  decay: 0.9
  weight_decay: 0.0
  clip: 1.0
  ema: 0.99
  ema_lag: 20
  keep: last
  validate_every: 100
  patience: 20
  checkpoint_seconds: 30
  snapshots: 0
  compile_above: null
  tensorboard: false
