task:
  name: adapt
data:
  _target_: flowrun.data.domains.Domain
  path: /tmp/project/labelled.csv
  label: null
  backbone: vit_small_patch14_dinov2.lvd142m
  resolution: 224
  columns: null
  exclude: null
  split_seed: 0
  separator: null
  decimal: null
  header: null
  encoding: null
  missing: null
source:
  _target_: flowrun.data.domains.Domain
  path: /tmp/project/shifted.csv
  label: null
  backbone: vit_small_patch14_dinov2.lvd142m
  resolution: 224
  columns: null
  exclude: null
  split_seed: 0
  separator: null
  decimal: null
  header: null
  encoding: null
  missing: null
model:
  _target_: flowrun.flows.rectified.RectifiedFlow
  tolerance: 1.0e-05
  start: 0.0
field:
  _target_: flowrun.fields.mlp.MLP
  width: 16
  depth: 2
interpolant:
  _target_: flowrun.interpolants.Linear
coupling:
  _target_: flowrun.plans.ClassPlan
  components: 64
  entropy: 0.05
  classes: 1.0
  neighbours: 10
  rounds: 10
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
  lr: 0.002
  warmup: 0.03
  decay: 0.7
  weight_decay: 0.0
  clip: 1.0
  ema: 0.995
  ema_lag: 20
  keep: last
  validate_every: 500
  patience: null
  checkpoint_seconds: 5
  snapshots: 0
  compile_above: null
  tensorboard: false
seed: 0
