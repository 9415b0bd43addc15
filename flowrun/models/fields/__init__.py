"""Velocity fields: modules called as `field(x, t)`, with `x` of shape (batch, dim) and `t` of shape (batch,).

A conditional field takes `cond` as a third argument. A field may also define methods that the solvers use in
place of their own code: `compute_velocity_and_divergence`, `integrate_rk4` and `solve_dopri5`.
"""
