"""The interface of training solvers, and the augmented ODE that they integrate."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

# Takes points of shape (batch, dim) and times of shape (batch,).
Velocity = Callable[[Tensor, Tensor], Tensor]


class TransportResult(NamedTuple):
    """The transported points `x`, and log |det| of the Jacobian of the map, with shape (batch,)."""

    x: Tensor
    logdet: Tensor
    penalty: Tensor | None = None  # a scalar that a training solver adds to the loss


class Solver(Protocol):
    def solve(
        self, field: Velocity, x: Tensor, start: float, end: float, probe: Tensor | None
    ) -> TransportResult:
        """Integrate dx/dt = v and d(logdet)/dt = tr(dv/dx) from `start` to `end`, differentiably.

        With a `probe` of the shape of `x`, the trace is Hutchinson's estimate.
        """


class ConditionedField(nn.Module):
    """A `field` with its third argument fixed to `cond`, the conditions of one batch."""

    def __init__(self, field: nn.Module, cond: Tensor) -> None:
        super().__init__()
        self.field = field
        self.cond = cond

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.field(x, t, self.cond)


def unwrap_field(field: Velocity) -> tuple[Velocity, tuple[Tensor, ...]]:
    """Return the field inside a `ConditionedField`, and its extra arguments: `(cond,)` or none."""
    return (field.field, (field.cond,)) if isinstance(field, ConditionedField) else (field, ())


def compute_velocity_and_divergence(
    field: Velocity, x: Tensor, t: Tensor, probe: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return v and the trace of its Jacobian J. With a `probe` e, return Hutchinson's estimate e . Je."""
    module, conditions = unwrap_field(field)
    if hasattr(module, "compute_velocity_and_divergence"):
        return module.compute_velocity_and_divergence(x, t, probe, *conditions)
    is_differentiable = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        x = x if x.requires_grad else x.clone().requires_grad_()
        v = field(x, t.clone())
        directions = torch.eye(x.shape[1]).to(x)[:, None].expand(-1, *x.shape) if probe is None else [probe]
        divergence = x.new_zeros(len(x))
        for direction in directions:
            (product,) = torch.autograd.grad(
                v, x, direction, retain_graph=True, create_graph=is_differentiable
            )
            divergence = divergence + (product * direction).sum(1)
    return (v, divergence) if is_differentiable else (v.detach(), divergence.detach())


def compute_state_derivative(field: Velocity, state: Tensor, t: Tensor, probe: Tensor | None) -> Tensor:
    """Return the time derivative of a `state` whose rows are [x, logdet], at the single time `t`."""
    v, divergence = compute_velocity_and_divergence(field, state[:, :-1], t.expand(len(state)), probe)
    return torch.cat([v, divergence[:, None]], dim=1)
