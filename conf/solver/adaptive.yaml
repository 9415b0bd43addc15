# An adaptive solver of torchdiffeq, differentiated directly.
_target_: flowrun.models.solvers.adaptive.Adaptive
method: dopri5  # Method: dopri5, dopri8, bosh3, fehlberg2 or adaptive_heun.
tolerance: 1.0e-5  # Relative and absolute tolerance in training.
adjoint: false  # Compute gradients by the adjoint method.
max_steps: 2000  # Maximum number of steps in one solve.
