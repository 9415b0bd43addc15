"""The interface of flows."""

import copy
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn

from flowrun.core.capabilities import Capability
from flowrun.core.types import FixedStepSolver
from flowrun.data.couplings.base import Coupling
from flowrun.models.solvers.base import TransportResult


@dataclass(frozen=True)
class SolveOptions:
    """How to solve a flow in one call."""

    reverse: bool = False  # from the data to the source
    steps: int | None = None  # network evaluations; None means the flow's own solve
    tolerance: float | None = None  # of an adaptive solve; None means the flow's own
    estimate_trace: bool = False  # use Hutchinson's estimate, as images must
    solver: FixedStepSolver = "euler"  # for a fixed number of steps


FORWARD = SolveOptions()
REVERSE = SolveOptions(reverse=True)


class Flow(nn.Module):
    """Maps standardized points of shape (batch, dim) from the source to the data, or back.

    In eval mode, results are accurate to the flow's tolerance. Training mode may use a cheaper solve.
    """

    capabilities = frozenset[Capability]()
    density_error: str | None = None  # why the flow has no density, if it has none
    export_error: str | None = None  # why the flow cannot be exported, if it cannot
    fixed_step_count: int | None = None  # the default steps of a flow that is not solved adaptively
    has_velocity = False  # whether it has a `field`, whose evaluations can be counted
    supports_any_step_count = False
    is_nonparametric = False  # whether its weights are stored pairs, which `store_pairs` sets
    cond: Tensor | None = None
    guidance = 0.0

    def with_condition(self, cond: Tensor | None, guidance: float = 0.0) -> Self:
        """Return a view of this flow for one batch, whose rows have the conditions `cond`."""
        if cond is None:
            return self
        flow = copy.copy(self)
        flow.cond = cond
        flow.guidance = guidance
        return flow

    def compute_trajectory(self, x: Tensor, frame_count: int, options: SolveOptions = FORWARD) -> Tensor:
        """Return `frame_count + 1` evenly timed points for each row, with shape (frames, batch, dim)."""
        raise NotImplementedError

    def transport_with_logdet(self, x: Tensor, options: SolveOptions = FORWARD) -> TransportResult:
        raise NotImplementedError

    def transport(self, x: Tensor, options: SolveOptions = FORWARD) -> Tensor:
        return self.compute_trajectory(x, 1, options)[-1]

    def check_options(self, options: SolveOptions) -> None:
        """Raise an `UnsupportedOperationError` if the flow cannot be solved with `options`."""

    def store_pairs(self, coupling: Coupling) -> None:
        """Draw the weights of a nonparametric flow from `coupling`."""

    def get_stored_data(self) -> tuple[Tensor, Tensor | None] | None:
        """Return the data points that a nonparametric flow stores and their conditions, or None."""
        return None
