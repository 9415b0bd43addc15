# A multilayer perceptron.
_target_: flowrun.models.fields.mlp.MLP
width: auto  # Number of units in each hidden layer. auto is 64 to 256, by the dimension of the data.
depth: 3  # Number of hidden layers.
