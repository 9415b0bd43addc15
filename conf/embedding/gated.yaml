# A residual network of gated units, which summarizes the numeric conditions of each row once.
_target_: flowrun.models.embeddings.GatedEmbedding
width: 64  # Number of units in each block.
depth: 2  # Number of residual blocks.
features: 16  # Number of outputs, which the field receives as its conditions.
dropout: 0.05  # Fraction of each block's units that is dropped in training.
