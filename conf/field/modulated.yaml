# A residual multilayer perceptron, in which the conditions scale and shift every layer.
_target_: flowrun.models.fields.modulated.ModulatedMLP
width: 64  # Number of units in each hidden layer.
depth: 3  # Number of hidden layers.
