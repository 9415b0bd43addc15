# The training loop. Each preset changes some of these values.
steps: 8000  # Number of optimizer steps. auto follows the size of the data.
batch_size: 256  # Number of examples in each step, over all ranks.
accumulate: 1  # Number of microbatches in each step. More of them use less memory.
optimizer: adam  # Optimizer: adam, muon or rmsprop.
betas: [0.9, 0.99]  # Decay rates of Adam's moments.
lr: null  # Peak learning rate. The default is 0.6 / sqrt(steps), and at most 0.02. auto is higher with Muon.
warmup: 0.03  # Length of the linear warm-up: a fraction of the steps if below 1, and otherwise a step count.
decay: 0.7  # Final fraction of the steps, over which the learning rate falls linearly to zero.
weight_decay: 0.0  # Weight decay coefficient. auto falls with the number of rows.
clip: 1.0  # Maximum gradient norm. null disables clipping.
ema: 0.995  # Decay of the exponential moving average (EMA) of the weights, which is validated and saved.
ema_lag: 20  # Warm-up of the EMA: after n steps, its decay is at most (n + 1) / (n + 1 + ema_lag).
keep: best  # Weights to save: best by validation loss, or last.
validate_every: 500  # Number of steps between validations. A small table is validated more often.
patience: 20  # On a table, stop after this many validations without improvement. null disables early stopping.
checkpoint_seconds: 5  # Minimum number of seconds between checkpoints.
snapshots: 0  # Number of evenly spaced snapshots of the weights, each with a sample grid for images.
compile_above: null  # Use torch.compile if steps x batch_size exceeds this number. null disables it.
tensorboard: false  # Also write the loss history for TensorBoard.
