"""Flows on the coordinates that are active in each row, for tables with missing values and point masses.

The last values of `cond` are 1 or 0 for each of `masked_dims`. An inactive coordinate neither moves nor
affects the others, so the density of the active coordinates is exact and normalized.
"""

import numpy as np
from torch import Tensor, nn

from flowrun.data.transforms import expand_mask
from flowrun.models.fields.planar import GatedPlanar
from flowrun.models.flows.base import Flow
from flowrun.models.flows.ode import ODEFlow
from flowrun.models.flows.planar import MARGIN, PlanarFlow, apply_layers
from flowrun.models.solvers.base import ConditionedField, TransportResult, compute_velocity_and_divergence

MAX_PROBES = 16_384  # evaluated at a time


class MaskedField(nn.Module):
    """v = m * `field`(m * x, t, cond), where m is the row's mask.

    A field that does not take conditions (`is_conditional`) sees only the points.
    """

    def __init__(self, field: nn.Module, masked_dims: list[int], is_conditional: bool = True) -> None:
        super().__init__()
        self.field = field
        self.masked_dims = masked_dims
        self.is_conditional = is_conditional

    def bind_condition(self, cond: Tensor) -> nn.Module:
        return ConditionedField(self.field, cond) if self.is_conditional else self.field

    def forward(self, x: Tensor, t: Tensor, cond: Tensor) -> Tensor:
        mask = expand_mask(cond, self.masked_dims, x.shape[1])
        return mask * self.field(mask * x, t, *([cond] if self.is_conditional else []))

    def compute_velocity_and_divergence(
        self, x: Tensor, t: Tensor, probe: Tensor | None, cond: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The exact trace is that of `field`, less the diagonal entry of each inactive coordinate."""
        mask = expand_mask(cond, self.masked_dims, x.shape[1])
        x = mask * x
        if probe is not None:
            v, divergence = compute_velocity_and_divergence(self.bind_condition(cond), x, t, mask * probe)
            return mask * v, divergence
        v, divergence = compute_velocity_and_divergence(self.bind_condition(cond), x, t, None)
        inactive = (mask == 0).nonzero()
        for start in range(0, len(inactive), MAX_PROBES):
            rows, dims = inactive[start : start + MAX_PROBES].T
            probes = nn.functional.one_hot(dims, x.shape[1]).to(x)
            _, entries = compute_velocity_and_divergence(
                self.bind_condition(cond[rows]), x[rows], t[rows], probes
            )
            divergence = divergence.index_add(0, rows, entries, alpha=-1)
        return mask * v, divergence


class MaskedGatedPlanar(MaskedField):
    """A masked planar field, whose divergence keeps its closed form."""

    field: GatedPlanar

    def compute_velocity_and_divergence(
        self, x: Tensor, t: Tensor, probe: Tensor | None, cond: Tensor
    ) -> tuple[Tensor, Tensor]:
        mask = expand_mask(cond, self.masked_dims, x.shape[1])
        s, parameters = self.field.compute_activations(mask * x, t, cond)
        gains = parameters.outer.mT * parameters.inner[..., : x.shape[1]]
        diagonal = ((1 - s.square()) @ gains).flatten(0, 1)
        return mask * (s @ parameters.outer.mT).flatten(0, 1), (mask * diagonal).sum(1)

    def integrate_rk4(
        self, x: Tensor, times: np.ndarray, weights: np.ndarray, cond: Tensor
    ) -> tuple[Tensor, ...]:
        return self.field.integrate_rk4(x, times, weights, cond, self.masked_dims)

    def solve_dopri5(self, state: Tensor, start: float, end: float, tolerance: float, cond: Tensor) -> Tensor:
        return self.field.solve_dopri5(state, start, end, tolerance, cond, self.masked_dims)


class MaskedPlanarFlow(PlanarFlow):
    """The layers of `flow` on the active coordinates. A row's u shrinks if its layer would be singular."""

    def __init__(self, flow: PlanarFlow, masked_dims: list[int]) -> None:
        assert flow.shift is not None
        super().__init__(flow.w.shape[1], flow.reverse, len(flow.w), flow.shift.shape[1])
        self.load_state_dict(flow.state_dict())
        self.masked_dims = masked_dims

    def transport_through(self, x: Tensor, layers: slice | None, reverse: bool) -> TransportResult:
        assert self.cond is not None
        mask = expand_mask(self.cond, self.masked_dims, x.shape[1])
        inner, u, _ = (tensor[layers or slice(None)] for tensor in self.compute_parameters())
        gains = (inner[:, : x.shape[1]] * u) @ mask.T
        scales = 1 / (-gains / (1 - MARGIN)).clamp(min=1)
        row_directions = scales[:, :, None] * mask * u[:, None]
        y, logdet, _ = apply_layers(
            mask * x, self.cond, reverse != self.reverse, inner, row_directions, scales * gains
        )
        return TransportResult(y + (1 - mask) * x, logdet)


def mask_flow(flow: Flow, masked_dims: list[int], is_conditional: bool) -> Flow:
    """Return `flow`, restricted to active coordinates. Its field takes `cond` only if it `is_conditional`."""
    if flow.is_nonparametric:  # it has no density, and its inactive coordinates are discarded
        return flow
    if isinstance(flow, PlanarFlow):
        return MaskedPlanarFlow(flow, masked_dims)
    assert isinstance(flow, ODEFlow)
    field_type = MaskedGatedPlanar if isinstance(flow.field, GatedPlanar) else MaskedField
    flow.field = field_type(flow.field, masked_dims, is_conditional)
    return flow
