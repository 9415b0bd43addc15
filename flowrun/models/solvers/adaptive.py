"""Training through torchdiffeq's error-controlled solvers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from flowrun.core.errors import DivergenceError, StepLimitError
from flowrun.core.types import Count, Tolerance
from flowrun.models.solvers.base import TransportResult, Velocity, compute_state_derivative
from flowrun.models.solvers.dopri5 import FIRST_STEP, MAX_STEPS, compute_max_rms_norm

Method = Literal["dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun"]


class Adaptive:
    """An adaptive Runge-Kutta solver. With `adjoint`, gradients come from a second, backward solve."""

    def __init__(
        self,
        method: Method = "dopri5",
        tolerance: Tolerance = 1e-5,
        adjoint: bool = False,
        max_steps: Count = MAX_STEPS,
    ) -> None:
        self.method = method
        self.tolerance = tolerance
        self.adjoint = adjoint
        self.max_steps = max_steps

    def solve(
        self, field: Velocity, x: Tensor, start: float, end: float, probe: Tensor | None
    ) -> TransportResult:
        import torchdiffeq  # slow to import

        span = torch.tensor([start, end], dtype=torch.float64, device=x.device)
        # A fixed first step, and a forced step onto each end, keep t inside the span.
        options = {"step_t": span, "first_step": FIRST_STEP, "max_num_steps": self.max_steps}
        arguments: dict[str, Any] = {"rtol": self.tolerance, "atol": self.tolerance, "method": self.method}
        arguments["options"] = options | {"norm": compute_max_rms_norm}
        odeint = torchdiffeq.odeint
        if self.adjoint:
            assert isinstance(field, nn.Module)
            odeint = torchdiffeq.odeint_adjoint
            arguments["adjoint_params"] = tuple(field.parameters())
            # torchdiffeq negates a decreasing span before it starts the adjoint solve, but not its options.
            arguments["adjoint_options"] = options | {
                "norm": "seminorm",
                "step_t": span if start < end else -span,
            }
        state = nn.functional.pad(x, (0, 1))
        with translate_solver_failures():
            state = odeint(
                lambda t, y: compute_state_derivative(field, y, t, probe), state, span, **arguments
            )[-1]
        return TransportResult(state[:, :-1], state[:, -1])


@contextmanager
def translate_solver_failures() -> Iterator[None]:
    """Turn torchdiffeq's assertions into errors. The adjoint method also raises them in the backward pass."""
    try:
        yield
    except AssertionError as error:
        if str(error).startswith("max_num_steps"):
            raise StepLimitError(
                "An ODE solve exceeded solver.max_steps. Raise solver.max_steps or solver.tolerance."
            ) from error
        if str(error).startswith(("underflow in dt", "non-finite values")):
            raise DivergenceError("The ODE solve cannot reach solver.tolerance.") from error
        raise
