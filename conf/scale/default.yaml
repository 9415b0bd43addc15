# For two cores: the toy figures within half an hour, and the image figures within an hour.
name: default  # Name of the scale, which each caption shows.
seeds: 3  # Number of seeds for each toy run.
points: 2000  # Base number of points for toy metrics. KL uses five times as many, and trajectories a quarter.
images: 200  # Number of samples on which a flow of images is evaluated.
features: dinov2  # Feature extractor for image metrics: dinov2, or inception for the standard FID.
dataset: fashion_mnist  # Data set of the image figures: fashion_mnist or cifar10.
translation_classes: [sneaker, ankle_boot]  # Classes of the data set from which and to which images are translated.
teacher: google/ddpm-cifar10-32  # Pretrained model of CIFAR-10 that the teacher figures import.
euler_steps: [1, 2, 4, 8, 16, 32]  # Numbers of Euler steps at which images are evaluated. Sample grids use the largest.
equal_time: true  # Train each planar flow for as long as its CNF. The steps in options.planar then only time it.
rates:
  cnf: [0.002, 0.006, 0.02]  # Learning rates to try for each CNF. The one with the lowest validation loss is used.
  planar: [0.006, 0.02, 0.05]  # Learning rates to try for each planar flow. The one with the lowest validation loss is used.
# Each value is a list of command-line overrides, separated by spaces.
options:
  cnf: trainer.steps=1500  # Overrides of `train` for the CNFs of Chen et al.
  planar: trainer.steps=500  # Overrides of `train` for the planar flows of Chen et al.
  kernel: model.pairs=2000  # Overrides of `train` for the toy kernel flows.
  kernel_reflow: pairs.n=2000  # Overrides of `reflow` for the toy kernel flows.
  mlp: trainer.steps=2500 trainer.lr=0.01  # Overrides of `train` for the toy MLP flows.
  mlp_reflow: trainer.steps=2500 trainer.lr=0.01 pairs.n=16000  # Overrides of `reflow` for the toy MLP flows.
  image: recipe=small objective.times=uniform trainer.steps=1500 trainer.snapshots=2  # Overrides of `train` for image generation.
  image_reflow: pairs.n=3000 pairs.steps=10 trainer.steps=600 trainer.snapshots=2  # Overrides of `reflow` for image generation.
  image_distill: pairs.n=2000 pairs.steps=12 trainer.steps=300 trainer.snapshots=0  # Overrides of `distill` for image generation.
  translation: recipe=small objective.features=0 trainer.steps=800 trainer.snapshots=0  # Overrides of `train` for image translation.
  translation_reflow: pairs.n=2000 trainer.steps=300 trainer.snapshots=0  # Overrides of `reflow` for image translation.
  adaptation: ""  # Overrides of `train` for the domain adaptation in liu-table2.
