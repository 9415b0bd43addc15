# The sizes and training budgets of the papers, where they state them. The image figures require a GPU.
defaults:
  - default
  - _self_

name: paper
points: 4000
images: 50000
features: inception
dataset: cifar10
translation_classes: [automobile, deer]
euler_steps: [1, 2, 3, 5, 10, 20, 50, 100, 200]
equal_time: false
rates:
  cnf: [0.0003, 0.001, 0.003]
  planar: [0.00001, 0.00003, 0.0001]
options:
  cnf: solver=adjoint trainer.steps=10000 trainer.batch_size=512
  planar: trainer.optimizer=rmsprop trainer.steps=500000 trainer.batch_size=100 trainer.validate_every=10000
  kernel: model.pairs=10000
  kernel_reflow: pairs.n=10000
  mlp: trainer.steps=10000
  mlp_reflow: trainer.steps=10000
  image: recipe=paper
  image_reflow: ""
  image_distill: ""
  translation: recipe=paper objective.features=1
  translation_reflow: ""
  adaptation: trainer.steps=50000 trainer.batch_size=16 trainer.lr=1e-4 trainer.weight_decay=0.1
