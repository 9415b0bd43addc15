# The defaults of format 1, from which the request of such a run is inferred. Never edit this file.
# The `model` of a reflow or distill preset is that of the parent.
presets:
  - {command: train, model: cnf, choices: {data: null, source: normal, task: null, model: cnf, field: planar, solver: rk4, coupling: one_sided, objective: likelihood, trainer: default}}
  - {command: train, model: cnf, choices: {data: null, source: normal, task: null, model: cnf, field: planar, solver: rk4, coupling: one_sided, objective: reverse_kl, trainer: energy}}
  - {command: train, model: planar, choices: {data: null, source: normal, task: null, model: planar, coupling: one_sided, objective: likelihood, trainer: planar}}
  - {command: train, model: planar, choices: {data: null, source: normal, task: null, model: planar, coupling: one_sided, objective: reverse_kl, trainer: planar}}
  - {command: train, model: rf, choices: {data: null, source: normal, task: null, model: rf, field: mlp, interpolant: linear, coupling: independent, objective: matching, trainer: matching}}
  - {command: train, model: kernel, choices: {data: null, source: normal, task: null, model: kernel, interpolant: linear, coupling: independent}}
  - {command: train, model: rf, choices: {data: null, source: normal, task: adapt, model: rf, field: mlp_wide, interpolant: linear, coupling: by_class, objective: adapt, trainer: adapt}}
  - {command: train, model: rf, recipe: small, values: {model: {tolerance: 0.0002}}, choices: {data: null, source: normal, task: null, model: rf, field: unet_small, interpolant: linear, coupling: independent, objective: image, trainer: image_small}}
  - {command: train, model: rf, recipe: small, values: {model: {tolerance: 0.0002}}, choices: {data: null, source: normal, task: translate, model: rf, field: unet_small, interpolant: linear, coupling: independent, objective: translate, trainer: translate_small}}
  - {command: train, model: rf, recipe: fast, values: {model: {tolerance: 0.0002}}, choices: {data: null, source: normal, task: null, model: rf, field: unet_fast, interpolant: linear, coupling: independent, objective: image, trainer: image_fast}}
  - {command: train, model: rf, recipe: fast, values: {model: {tolerance: 0.0002}}, choices: {data: null, source: normal, task: translate, model: rf, field: unet_fast, interpolant: linear, coupling: independent, objective: translate, trainer: image_fast}}
  - {command: train, model: rf, recipe: paper, values: {model: {tolerance: 1.0e-05, start: 0.001}}, choices: {data: null, source: normal, task: null, model: rf, field: unet_paper, interpolant: linear, coupling: independent, objective: image, trainer: image_paper}}
  - {command: train, model: rf, recipe: paper, values: {model: {tolerance: 1.0e-05, start: 0.001}}, choices: {data: null, source: normal, task: translate, model: rf, field: unet_paper, interpolant: linear, coupling: independent, objective: translate, trainer: image_paper}}
  - {command: distill, model: rf, recipe: brief, choices: {objective: distill_huber, trainer: child_brief, pairs: brief, student: brief}}
  - {command: distill, model: rf, recipe: fast, choices: {objective: distill_lpips, trainer: child_fast, pairs: fast, student: fast}}
  - {command: distill, model: kernel, choices: {field: mlp, objective: distill, trainer: child, pairs: kernel}}
  - {command: distill, model: rf, recipe: paper, choices: {objective: distill_lpips, trainer: child_paper, pairs: paper, student: paper}}
  - {command: distill, model: rf, choices: {objective: distill, trainer: child, pairs: default}}
  - {command: distill, model: rf, recipe: small, choices: {objective: distill_huber, trainer: child_small, pairs: small_distill, student: small}}
  - {command: reflow, model: rf, recipe: brief, choices: {objective: reflow, trainer: child_brief, pairs: brief, student: brief}}
  - {command: reflow, model: rf, recipe: fast, choices: {objective: reflow, trainer: child_fast, pairs: fast, student: fast}}
  - {command: reflow, model: kernel, choices: {pairs: kernel}}
  - {command: reflow, model: rf, recipe: paper, choices: {objective: reflow_paper, trainer: child_paper, pairs: paper, student: paper}}
  - {command: reflow, model: rf, choices: {objective: reflow, trainer: child, pairs: default}}
  - {command: reflow, model: rf, recipe: small, choices: {objective: reflow, trainer: child_small, pairs: small, student: small}}
  - {command: train, model: classifier, choices: {data: null, source: normal}}
  - {command: import, model: rf, values: {model: {tolerance: 0.0002}}, choices: {data: null, model: rf, interpolant: linear}}
groups:
  data:
    checkerboard: {_target_: flowrun.data.toys.Checkerboard}
    cifar10: {_target_: flowrun.data.cifar.CIFAR10, root: null, classes: null, labels: false, flip: true}
    circles: {_target_: flowrun.data.toys.Circles, noise: 0.06}
    domain: {_target_: flowrun.data.domains.Domain, path: null, label: null, backbone: vit_small_patch14_dinov2.lvd142m, resolution: 224, columns: null, exclude: null, split_seed: 0, separator: null, decimal: null, header: null, encoding: null, missing: null}
    gaussians: {_target_: flowrun.data.toys.Gaussians, means: null, deviations: 0.5, weights: null, modes: 8, radius: 4.0}
    images: {_target_: flowrun.data.images.Folder, path: null, resolution: 32, classes: null, labels: false, flip: true, held_out: 0.05, split_seed: 0, skip_unreadable: false}
    moons: {_target_: flowrun.data.toys.Moons, noise: 0.1}
    normal: {_target_: flowrun.data.base.Normal}
    pinwheel: {_target_: flowrun.data.toys.Pinwheel, blades: 5}
    spirals: {_target_: flowrun.data.toys.Spirals, noise: 0.1}
    table: {_target_: flowrun.data.table.Table, path: null, columns: null, exclude: null, condition: null, categorical: null, grid: null, bounds: null, warp: null, validation: 0.1, test: 0.1, split_seed: 0, separator: null, decimal: null, header: null, encoding: null, missing: null}
    u1: {_target_: flowrun.data.energies.U1}
    u2: {_target_: flowrun.data.energies.U2}
    u3: {_target_: flowrun.data.energies.U3}
    u4: {_target_: flowrun.data.energies.U4}
  model:
    cnf: {_target_: flowrun.flows.ode.CNF, trace: exact, tolerance: 1.0e-05}
    kernel: {_target_: flowrun.flows.rectified.KernelFlow, bandwidth: 1.0, neighbours: 100, pairs: 10000, steps: 100}
    planar: {_target_: flowrun.flows.planar.PlanarFlow, depth: 32}
    rf: {_target_: flowrun.flows.rectified.RectifiedFlow, tolerance: 1.0e-05, start: 0.0}
  field:
    mlp: {_target_: flowrun.fields.mlp.MLP, width: 64, depth: 3}
    mlp_wide: {_target_: flowrun.fields.mlp.MLP, width: 256, depth: 2}
    planar: {_target_: flowrun.fields.planar.GatedPlanar, width: 64, hidden: 32}
    unet: {_target_: flowrun.fields.unet.UNet, width: 128, multipliers: [1, 2, 2, 2], blocks: 4, attention: [16], patch: 1, group: 4, dropout: 0.15, precision: auto}
    unet_fast: {_target_: flowrun.fields.unet.UNet, width: 128, multipliers: [1, 2, 2, 2], blocks: 4, attention: [16], patch: 1, group: 4, dropout: 0.15, precision: auto}
    unet_paper: {_target_: flowrun.fields.unet.UNet, width: 128, multipliers: [1, 2, 2, 2], blocks: 4, attention: [16], patch: 1, group: 4, dropout: 0.15, precision: float32}
    unet_small: {_target_: flowrun.fields.unet.UNet, width: 64, multipliers: [1, 1, 1], blocks: 1, attention: [], patch: 2, group: 16, dropout: 0.0, precision: auto}
  solver:
    adaptive: {_target_: flowrun.solvers.adaptive.Adaptive, method: dopri5, tolerance: 1.0e-05, adjoint: false, max_steps: 2000}
    adjoint: {_target_: flowrun.solvers.adaptive.Adaptive, method: dopri5, tolerance: 1.0e-05, adjoint: true, max_steps: 2000}
    rk4: {_target_: flowrun.solvers.rk4.RK4, steps: 10, consistency: 0.1, kinetic: 0.02}
  interpolant:
    constant_speed_vp: {_target_: flowrun.interpolants.ConstantSpeedVP}
    linear: {_target_: flowrun.interpolants.Linear}
    sub_vp: {_target_: flowrun.interpolants.SubVP, a: 19.9, b: 0.1}
    ve: {_target_: flowrun.interpolants.VE, sigma_min: 0.01, sigma_max: 50.0}
    vp: {_target_: flowrun.interpolants.VP, a: 19.9, b: 0.1}
  coupling:
    by_class: {_target_: flowrun.plans.ClassPlan, components: 64, entropy: 0.05, classes: 1.0, neighbours: 10, rounds: 10}
    independent: {_target_: flowrun.couplings.Independent}
    one_sided: {_target_: flowrun.couplings.OneSided}
    ot: {_target_: flowrun.couplings.OptimalTransport, block: 64}
  objective:
    adapt: {_target_: flowrun.objectives.Matching, times: uniform, huber: null, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.0}
    distill: {_target_: flowrun.objectives.Matching, times: uniform, huber: null, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.0}
    distill_huber: {_target_: flowrun.objectives.Matching, times: uniform, huber: 0.03, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.0}
    distill_lpips: {_target_: flowrun.objectives.Matching, times: uniform, huber: null, l2: 0.0, lpips: true, features: 0.0, label_dropout: 0.0}
    image: {_target_: flowrun.objectives.Matching, times: uniform, huber: null, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.1}
    likelihood: {_target_: flowrun.objectives.Likelihood}
    matching: {_target_: flowrun.objectives.Matching, times: null, huber: null, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.0}
    reflow: {_target_: flowrun.objectives.Matching, times: u_shaped, huber: null, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.0}
    reflow_paper: {_target_: flowrun.objectives.Matching, times: uniform, huber: null, l2: 0.0, lpips: false, features: 0.0, label_dropout: 0.0}
    reverse_kl: {_target_: flowrun.objectives.ReverseKL, anneal: 0.5}
    translate: {_target_: flowrun.objectives.Matching, times: uniform, huber: null, l2: 0.0, lpips: false, features: 0.7, label_dropout: 0.0}
  trainer:
    adapt: {steps: 1500, batch_size: 256, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: 0.002, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: last, validate_every: 500, patience: null, checkpoint_seconds: 5, snapshots: 0, compile_above: null, tensorboard: false}
    child: {steps: 8000, batch_size: 512, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: null, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 1000, patience: 20, checkpoint_seconds: 5, snapshots: 0, compile_above: null, tensorboard: false}
    child_brief: {steps: 100, batch_size: 16, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: 5.0e-05, warmup: 0.1, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 50, patience: 20, checkpoint_seconds: 60, snapshots: 0, compile_above: null, tensorboard: false}
    child_fast: {steps: 50000, batch_size: 256, accumulate: 1, optimizer: adam, betas: [0.9, 0.999], lr: 0.0001, warmup: 1000, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.9999, ema_lag: 9, keep: last, validate_every: 5000, patience: null, checkpoint_seconds: 600, snapshots: 5, compile_above: 500000, tensorboard: false}
    child_paper: {steps: 300000, batch_size: 128, accumulate: 1, optimizer: adam, betas: [0.9, 0.999], lr: 0.0002, warmup: 5000, decay: 0.0, weight_decay: 0.0, clip: 1.0, ema: 0.9999, ema_lag: 9, keep: last, validate_every: 5000, patience: null, checkpoint_seconds: 600, snapshots: 6, compile_above: 500000, tensorboard: false}
    child_small: {steps: 1000, batch_size: 64, accumulate: 1, optimizer: muon, betas: [0.9, 0.99], lr: 0.002, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 250, patience: 20, checkpoint_seconds: 30, snapshots: 5, compile_above: 1000000, tensorboard: false}
    default: {steps: 8000, batch_size: 256, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: null, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 500, patience: 20, checkpoint_seconds: 5, snapshots: 0, compile_above: null, tensorboard: false}
    energy: {steps: 8000, batch_size: 256, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: 0.002, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 500, patience: 20, checkpoint_seconds: 5, snapshots: 0, compile_above: null, tensorboard: false}
    image_fast: {steps: 150000, batch_size: 256, accumulate: 1, optimizer: muon, betas: [0.9, 0.99], lr: 0.001, warmup: 1000, decay: 0.7, weight_decay: 0.01, clip: 1.0, ema: 0.999999, ema_lag: 9, keep: last, validate_every: 2500, patience: null, checkpoint_seconds: 600, snapshots: 10, compile_above: 500000, tensorboard: false}
    image_paper: {steps: 800000, batch_size: 128, accumulate: 1, optimizer: adam, betas: [0.9, 0.999], lr: 0.0002, warmup: 5000, decay: 0.0, weight_decay: 0.0, clip: 1.0, ema: 0.999999, ema_lag: 9, keep: last, validate_every: 5000, patience: null, checkpoint_seconds: 600, snapshots: 16, compile_above: 500000, tensorboard: false}
    image_small: {steps: 2500, batch_size: 64, accumulate: 1, optimizer: muon, betas: [0.9, 0.99], lr: 0.006, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 250, patience: 20, checkpoint_seconds: 30, snapshots: 5, compile_above: 1000000, tensorboard: false}
    matching: {steps: 12000, batch_size: 512, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: null, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 1000, patience: 20, checkpoint_seconds: 5, snapshots: 0, compile_above: null, tensorboard: false}
    planar: {steps: 20000, batch_size: 256, accumulate: 1, optimizer: adam, betas: [0.9, 0.99], lr: 0.01, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: best, validate_every: 500, patience: 20, checkpoint_seconds: 5, snapshots: 0, compile_above: 30000000, tensorboard: false}
    translate_small: {steps: 1600, batch_size: 32, accumulate: 1, optimizer: muon, betas: [0.9, 0.99], lr: 0.006, warmup: 0.03, decay: 0.7, weight_decay: 0.0, clip: 1.0, ema: 0.995, ema_lag: 20, keep: last, validate_every: 250, patience: 20, checkpoint_seconds: 30, snapshots: 2, compile_above: 1000000, tensorboard: false}
  pairs:
    brief: {n: 256, origin: source, steps: 20, tolerance: 0.001, guidance: 0.0}
    default: {n: 131072, origin: source, steps: null, tolerance: 0.001, guidance: 0.0}
    fast: {n: 1000000, origin: source, steps: null, tolerance: 0.001, guidance: 0.0}
    kernel: {n: 10000, origin: source, steps: null, tolerance: 0.001, guidance: 0.0}
    paper: {n: 4000000, origin: source, steps: null, tolerance: 1.0e-05, guidance: 0.0}
    small: {n: 10000, origin: source, steps: 16, tolerance: 0.001, guidance: 0.0}
    small_distill: {n: 16000, origin: source, steps: 4, tolerance: 0.001, guidance: 0.0}
  student:
    brief: {weights: average, dropout: 0.0, lift: 0.15}
    fast: {weights: average, dropout: 0.1, lift: 0.15}
    paper: {weights: raw, dropout: 0.1, lift: 0.15}
    small: {weights: average, dropout: 0.0, lift: 0.15}
  task:
    adapt: {name: adapt}
    translate: {name: translate, backbone: resnet18.a1_in1k, classifier_steps: 200}
