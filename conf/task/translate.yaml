# Map one set of images to another.
name: translate  # Name of the task, which task= sets.
backbone: resnet18.a1_in1k  # Convolutional timm model of the domain classifier, which objective.features requires.
classifier_steps: 200  # Number of training steps of the domain classifier.
