"""Flows that follow a velocity field."""

from functools import partial
from typing import Literal, Self

import torch
from torch import Tensor, nn

from flowrun.core import distributed
from flowrun.core.errors import ConfigError
from flowrun.core.types import Tolerance
from flowrun.models.flows.base import FORWARD, Flow, SolveOptions
from flowrun.models.kernels import can_use_kernels
from flowrun.models.solvers.base import (
    ConditionedField,
    Solver,
    TransportResult,
    Velocity,
    compute_state_derivative,
    unwrap_field,
)
from flowrun.models.solvers.dopri5 import solve_dopri5
from flowrun.models.solvers.fixed_step import solve_fixed_steps


class ODEFlow(Flow):
    """dx/dt = field(x, t), solved to `tolerance` unless a number of steps is requested.

    An `encoder` maps the conditions of a batch once, before the field receives them.
    """

    has_velocity = True
    supports_any_step_count = True
    start = 0.0
    end = 1.0

    def __init__(
        self, field: nn.Module, tolerance: Tolerance = 1e-5, encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.field = field
        self.tolerance = tolerance
        self.encoder = encoder

    def with_condition(self, cond: Tensor | None, guidance: float = 0.0) -> Self:
        if cond is not None and self.encoder is not None:
            cond = self.encoder(cond)
        return super().with_condition(cond, guidance)

    def get_time_span(self, reverse: bool) -> tuple[float, float]:
        return (self.end, self.start) if reverse else (self.start, self.end)

    def evaluate_field(self, x: Tensor, t: Tensor) -> Tensor:
        """Evaluate the field under the conditions. Guidance w gives (1 + w) v(x, t, cond) - w v(x, t)."""
        if self.cond is None:
            return self.field(x, t)
        v = self.field(x, t, self.cond)
        return v + self.guidance * (v - self.field(x, t)) if self.guidance else v

    def get_velocity(self, reverse: bool) -> Velocity:
        if self.cond is None:
            return self.field
        return self.evaluate_field if self.guidance else ConditionedField(self.field, self.cond)

    def compute_trajectory(self, x: Tensor, frame_count: int, options: SolveOptions = FORWARD) -> Tensor:
        velocity = self.get_velocity(options.reverse)
        start, end = self.get_time_span(options.reverse)
        step_count = options.steps or self.fixed_step_count
        if step_count:
            # As in the paper's code, a late start shifts the times of the steps but does not shorten them.
            step_scale = self.end / (self.end - self.start) if options.solver == "euler" else 1.0
            return solve_fixed_steps(
                velocity, x, start, end, step_count, frame_count, options.solver, step_scale
            )
        return solve_dopri5(velocity, x, start, end, options.tolerance or self.tolerance, frame_count)

    def solve_by_kernel(self, state: Tensor, options: SolveOptions) -> Tensor | None:
        """Return the end of an adaptive solve by the field's own kernel, or None if none applies."""
        module, conditions = unwrap_field(self.get_velocity(options.reverse))
        if not hasattr(module, "solve_dopri5") or not can_use_kernels(state) or torch.is_grad_enabled():
            return None
        start, end = self.get_time_span(options.reverse)
        return module.solve_dopri5(state, start, end, options.tolerance or self.tolerance, *conditions)

    def transport(self, x: Tensor, options: SolveOptions = FORWARD) -> Tensor:
        result = None if options.steps or self.fixed_step_count else self.solve_by_kernel(x, options)
        return super().transport(x, options) if result is None else result

    def transport_with_logdet(self, x: Tensor, options: SolveOptions = FORWARD) -> TransportResult:
        probe = None
        if options.estimate_trace:  # one fixed probe, so that a row's result does not depend on its batch
            signs = torch.randint(2, x.shape[1:], generator=torch.Generator().manual_seed(0))
            probe = (2 * signs - 1).to(x).expand_as(x)
        derivative = partial(compute_state_derivative, self.get_velocity(options.reverse), probe=probe)
        start, end = self.get_time_span(options.reverse)
        initial = nn.functional.pad(x, (0, 1))
        state = self.solve_by_kernel(initial, options)
        if state is None:
            state = solve_dopri5(derivative, initial, start, end, options.tolerance or self.tolerance, 1)[-1]
        return TransportResult(state[:, :-1], state[:, -1])


class CNF(ODEFlow):
    """A continuous normalizing flow (Chen et al. 2018), which is trained through its ODE solve.

    `solver` and `trace` apply only to training. In eval mode the solve is adaptive and the trace exact.
    """

    def __init__(
        self,
        field: nn.Module,
        solver: Solver,
        trace: Literal["exact", "hutchinson"] = "exact",
        tolerance: Tolerance = 1e-5,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__(field, tolerance, encoder)
        if trace == "hutchinson" and getattr(field, "has_exact_divergence", False):
            raise ConfigError(
                "This field's exact trace costs nothing extra. Use model.trace=hutchinson with field=mlp."
            )
        self.solver = solver
        self.trace = trace

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.field.eval()  # dropout or batch statistics would change the ODE during a solve
        return self

    def transport_with_logdet(self, x: Tensor, options: SolveOptions = FORWARD) -> TransportResult:
        if not self.training:
            return super().transport_with_logdet(x, options)
        probe = None
        if self.trace == "hutchinson":  # one probe for the whole solve and its adjoint
            signs = distributed.sample_local_shard(lambda n: torch.randint(2, (n, x.shape[1])), len(x))
            probe = (2 * signs - 1).to(x)
        return self.solver.solve(
            self.get_velocity(options.reverse), x, *self.get_time_span(options.reverse), probe
        )
