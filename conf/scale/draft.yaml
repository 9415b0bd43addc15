# Seconds for each figure. This checks that a figure draws, and its results have no meaning.
defaults:
  - default
  - _self_

name: draft
seeds: 1
points: 100
images: 8
features: dinov2
euler_steps: [1, 2, 4]
equal_time: false
rates:
  cnf: [0.01]
  planar: [0.01]
options:
  cnf: trainer.steps=5 trainer.batch_size=16
  planar: trainer.steps=5 trainer.batch_size=16
  kernel: model.pairs=100 model.neighbours=10 model.steps=20
  kernel_reflow: pairs.n=100
  mlp: trainer.steps=20
  mlp_reflow: trainer.steps=20 pairs.n=100
  image: recipe=small field.width=16 field.multipliers=[1] ${.short_training}
  image_reflow: pairs.n=16 pairs.steps=2 ${.short_training}
  image_distill: ${.image_reflow}
  translation: ${.image} objective.features=0
  translation_reflow: ${.image_reflow}
  adaptation: trainer.steps=20
  short_training: trainer.steps=4 trainer.batch_size=8 trainer.snapshots=2  # Overrides that all image runs share.
