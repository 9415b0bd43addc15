"""ODE solvers, which integrate a velocity field with or without the change of log-density."""
