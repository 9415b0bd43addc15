# Classical Runge-Kutta with a fixed number of steps.
_target_: flowrun.models.solvers.rk4.RK4
steps: 8  # Number of steps.
jitter: 0.8  # Range of the random shift of each inner grid point in each batch, as a fraction of a step.
consistency: 0.05  # Weight of the penalty on disagreement among the stages, which indicates discretization error.
kinetic: 0.008  # Weight of the penalty on the kinetic energy of the trajectories.
