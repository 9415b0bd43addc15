"""The gated planar field of Chen et al. (2018), section 4."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flowrun.core.types import Positive, Size
from flowrun.models.kernels import ParameterLayout, convert_conditions
from flowrun.models.limits import check_parameter_count


class PlanarParameters(NamedTuple):
    """The field at several times: v = outer @ s, with s = tanh(inner @ [z, cond, 1]).

    Its divergence is trace @ (1 - s^2).
    """

    inner: Tensor  # (times, width, dim + conditions + 1)
    outer: Tensor  # (times, dim, width)
    trace: Tensor  # (times, width)


class GatedPlanar(nn.Module):
    """v(z, t) = sum_n g_n(t) u_n(t) tanh(w_n(t) . z + b_n(t)), with `width` units and gates g in (0, 1).

    Each unit's Jacobian has rank one, so the divergence sum_n g_n (1 - tanh^2)(u_n . w_n) costs O(width).
    A hypernetwork of t, with `hidden` units, outputs w, u, g and b. Conditions shift b linearly.
    `input_scale` multiplies w and b, and `output_scale` u, which sets how far an optimizer step moves them.
    """

    has_exact_divergence = True

    def __init__(
        self,
        dim: int,
        width: Size = 64,
        hidden: Size = 32,
        input_scale: Positive = 1.5,
        output_scale: Positive = 8.0,
        conditions: int = 0,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.width = width
        self.output_sizes = [width * dim, width * dim, width * dim, width * (conditions + 1)]
        scales = [
            input_scale * math.sqrt(2 / dim),
            input_scale / math.sqrt(conditions + 1),
            output_scale / width,
        ]
        self.layout = ParameterLayout(dim, width, np.array(scales, np.float32), np.zeros(dim, np.int64))
        check_parameter_count(
            hidden * (hidden + sum(self.output_sizes)), f"field.width={width} and field.hidden={hidden}"
        )
        first = nn.Linear(1, hidden)
        last = nn.Linear(hidden, sum(self.output_sizes))
        self.hypernetwork = nn.Sequential(first, nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), last)
        with torch.no_grad():
            # Each hidden unit switches at its own time, so the field can vary throughout [0, 1].
            first.weight.fill_(12.0)
            first.bias.copy_(-12.0 * torch.linspace(0, 1, hidden))
            # The flow starts as the identity, with the units' hyperplanes spread through the data.
            last.weight.mul_(0.2).split(self.output_sizes)[1].zero_()
            for bias in last.bias.normal_().split(self.output_sizes)[1:3]:
                bias.zero_()

    def compute_parameters(self, times: Tensor) -> PlanarParameters:
        w, u, gate, b = self.hypernetwork(times[:, None]).split(self.output_sizes, dim=1)
        shape = (times.shape[0], self.width, -1)
        w_scale, b_scale, u_scale = self.layout.scales.tolist()
        inner = torch.cat([w_scale * w.view(shape), b_scale * b.view(shape)], dim=2)
        outer = u_scale * (u * gate.sigmoid()).view(-1, self.dim, self.width)
        return PlanarParameters(inner, outer, (outer * inner.mT[:, : self.dim]).sum(1))

    def compute_activations(
        self, x: Tensor, t: Tensor, cond: Tensor | None
    ) -> tuple[Tensor, PlanarParameters]:
        """Return s, with shape (times, points at each time, width), and the parameters at those times."""
        has_shared_time = t.stride(0) == 0  # solvers expand one time over the batch
        parameters = self.compute_parameters(t[:1] if has_shared_time else t)
        z = x if cond is None else torch.cat([x, cond.to(x)], dim=1)
        weights = parameters.inner.mT[:, :-1]
        bias = parameters.inner.mT[:, -1:]
        return torch.baddbmm(bias, z[None] if has_shared_time else z[:, None], weights).tanh(), parameters

    def forward(self, x: Tensor, t: Tensor, cond: Tensor | None = None) -> Tensor:
        s, parameters = self.compute_activations(x, t, cond)
        return (s @ parameters.outer.mT).flatten(0, 1)

    def compute_velocity_and_divergence(
        self, x: Tensor, t: Tensor, probe: Tensor | None, cond: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return v and its exact divergence. `probe` is ignored, because an estimate would cost as much."""
        s, parameters = self.compute_activations(x, t, cond)
        divergence = (1 - s.square()) @ parameters.trace[:, :, None]
        return (s @ parameters.outer.mT).flatten(0, 1), divergence.flatten()

    def integrate_rk4(
        self,
        x: Tensor,
        times: np.ndarray,
        weights: np.ndarray,
        cond: Tensor | None = None,
        masked_dims: Sequence[int] = (),
    ) -> tuple[Tensor, ...]:
        """Return what `solvers.rk4.integrate` returns, by a kernel.

        With `masked_dims`, the field is m * v(m * x), where `cond` ends in the mask m of each of those.
        """
        from flowrun.models.kernels.planar_rk4 import PlanarRK4  # Numba is slow to import

        outputs = self.hypernetwork(torch.from_numpy(times[:, None].astype(np.float32)))
        layout = self.layout.with_masks(masked_dims)
        return PlanarRK4.apply(x, convert_conditions(cond, x), outputs, layout, np.diff(times[::2]), weights)

    def solve_dopri5(
        self,
        state: Tensor,
        start: float,
        end: float,
        tolerance: float,
        cond: Tensor | None = None,
        masked_dims: Sequence[int] = (),
    ) -> Tensor:
        """Return the last point of `solvers.dopri5.solve_dopri5`, by a kernel. `state` may have a logdet."""
        from flowrun.models.kernels.planar_dopri5 import solve_planar_dopri5

        layout = self.layout.with_masks(masked_dims)
        return solve_planar_dopri5(
            self.hypernetwork, layout, state, convert_conditions(cond, state), start, end, tolerance
        )
