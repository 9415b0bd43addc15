"""The default training solver: classical Runge-Kutta without error control, differentiated directly."""

import numpy as np
import torch
from torch import Tensor, nn

from flowrun.core.types import Fraction, NonNegative, Size
from flowrun.models.kernels import can_use_kernels
from flowrun.models.solvers.base import TransportResult, Velocity, compute_state_derivative, unwrap_field

NODES = (0.0, 0.5, 0.5, 1.0)  # each stage starts this fraction of a step along the previous stage
WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
# Combinations of the four stages: the step itself, and two that vanish when the grid resolves the field.
STAGE_COMBINATIONS = (WEIGHTS, (1, -1, -1, 1), (0, 2, -2, 0))
POSITION_WEIGHT = 10.0  # of an error in x, relative to an error in logdet


class RK4:
    """`steps` steps, with three measures that stop the optimizer from exploiting the grid.

    Unpenalized training finds fields that the grid integrates wrongly, and reports a likelihood that the
    exact flow does not have. `consistency` weights the disagreement among the stages of each step. Long runs
    evade that by contracting the data until the errors look small, so `kinetic` weights the path's energy.
    Both penalties bias the fit. They can be small if each batch has its own grid, so `jitter` moves the inner
    grid points at random within that fraction of a step.
    """

    def __init__(
        self,
        steps: Size = 10,
        consistency: NonNegative = 0.1,
        kinetic: NonNegative = 0.02,
        jitter: Fraction = 0.0,
    ) -> None:
        self.step_count = steps
        self.consistency = consistency
        self.kinetic = kinetic
        self.jitter = jitter

    def sample_grid(self) -> np.ndarray:
        """Return the start, the middle and the end of each step, as fractions of the interval."""
        ends = np.arange(self.step_count + 1.0)
        if self.jitter:
            ends[1:-1] += self.jitter * (torch.rand(self.step_count - 1).numpy() - 0.5)
        return np.interp(np.arange(2 * self.step_count + 1) / 2, np.arange(len(ends)), ends) / self.step_count

    def solve(
        self, field: Velocity, x: Tensor, start: float, end: float, probe: Tensor | None
    ) -> TransportResult:
        batch_size, dim = x.shape
        times = start + (end - start) * self.sample_grid()
        kinetic_weights = [self.kinetic * self.step_count] * dim + [0]
        consistency_weights = [self.consistency * POSITION_WEIGHT] * dim + [self.consistency]
        weights = np.array([kinetic_weights, consistency_weights, consistency_weights]) / batch_size
        module, conditions = unwrap_field(field)
        if hasattr(module, "integrate_rk4") and can_use_kernels(x):
            return TransportResult(*module.integrate_rk4(x, times, weights, *conditions))
        return integrate(field, x, times, x.new_tensor(weights), probe)


def integrate(
    field: Velocity, x: Tensor, times: np.ndarray, weights: Tensor, probe: Tensor | None
) -> TransportResult:
    """Take steps through `times`, which has every half step.

    The penalty is the sum of the squared `STAGE_COMBINATIONS`, with `weights` of shape (3, dim + 1).
    """
    state = nn.functional.pad(x, (0, 1))
    combinations = x.new_tensor(STAGE_COMBINATIONS)
    penalty = x.new_zeros(())
    for step in range(len(times) // 2):
        h = float(times[2 * step + 2] - times[2 * step])
        stages: list[Tensor] = []
        for node in NODES:
            stage_state = torch.add(state, stages[-1], alpha=h * node) if node else state
            stages.append(
                compute_state_derivative(
                    field, stage_state, x.new_tensor(times[2 * step + int(2 * node)]), probe
                )
            )
        combined = h * torch.tensordot(combinations, torch.stack(stages), dims=1)
        state = state + combined[0]
        penalty = penalty + (weights * combined.square().sum(1)).sum()
    return TransportResult(state[:, :-1], state[:, -1], penalty)
