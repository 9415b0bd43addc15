"""Invertible maps, one for each column, that give numbers a common scale and a nearly normal shape."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from flowrun.data.tables.grids import dequantize_sorted

END_SEGMENT_WIDTH = 0.8  # in standard deviations, so that each end segment is fitted to a dozen rows or more
ROWS_PER_FINE_KNOT = 150
MIN_FINE_KNOTS = 24
MAX_FINE_KNOTS = 96
FINE_KNOT_SPREAD = 2.2  # their density falls as exp(-(output / spread)^2)
MIN_DISPERSION = 2.0  # the variance of equally likely bins, relative to what chance gives
EDGE_MARGIN = 0.085  # in standard deviations
EDGE_KNOT_POSITIONS = (-5, -3, -1.5, 0, 1.5, 3, 7)  # in margins


@dataclass(eq=False)
class ColumnScaling:
    """u = (x - mean) / scale, followed in the `warped` columns by a monotone spline.

    The spline is rational-quadratic (Gregory and Delbourgo 1982; Durkan et al. 2019) through the quantiles,
    and linear beyond them. Every value therefore has a finite density, even outside a bound.
    """

    mean: Tensor  # float64, which preserves small differences between large values
    scale: Tensor
    warped: list[int]
    knots: Tensor  # (3, warped columns, knots): the inputs, the outputs and the slopes

    @classmethod
    def fit(
        cls,
        mean: Tensor,
        scale: Tensor,
        warped_columns: dict[int, tuple[Tensor, float]],
        bounds: Mapping[int, tuple[float, float]],
    ) -> "ColumnScaling":
        """Fit a spline for each index in `warped_columns`, to its training values and its grid step.

        A column that is in `bounds` is warped only near those.
        """

        knots = []
        for index, (values, step) in warped_columns.items():
            column_mean = float(mean[index])
            column_scale = float(scale[index])
            if index in bounds:
                low, high = ((bound - column_mean) / column_scale for bound in bounds[index])
                knots.append(create_edge_knots(low, high))
            else:
                ordered = dequantize_sorted(values.numpy(), step)
                knots.append(fit_knots((ordered - column_mean) / column_scale))
        if not knots:
            return cls(mean, scale, [], mean.new_zeros(3, 0, 0))
        count = max(column_knots.shape[1] for column_knots in knots)
        return cls(
            mean, scale, list(warped_columns), torch.stack([pad_knots(k, count) for k in knots], dim=1)
        )

    def standardize(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.device)) / self.scale.to(x.device)

    def forward(self, x: Tensor) -> Tensor:
        u = self.standardize(x)
        if self.warped:
            u[:, self.warped] = evaluate_spline(u[:, self.warped], self.knots.to(u.device))[0]
        return u

    def compute_log_slopes(self, x: Tensor) -> Tensor:
        """Return log du/dx for each value of `x`."""
        log_slopes = -self.scale.log().to(x.device).repeat(len(x), 1)
        if self.warped:
            _, slopes = evaluate_spline(self.standardize(x)[:, self.warped], self.knots.to(x.device))
            log_slopes[:, self.warped] += slopes.log()
        return log_slopes

    def inverse(self, u: Tensor) -> Tensor:
        if self.warped:
            u = u.to(torch.float64, copy=True)
            u[:, self.warped] = evaluate_spline(u[:, self.warped], self.knots.to(u.device), inverse=True)[0]
        return self.mean.to(u.device) + self.scale.to(u.device) * u


def fit_knots(ordered: np.ndarray) -> Tensor:
    """Return knots of shape (3, knots) that map the quantiles of `ordered` to those of a standard normal."""
    return interpolate_quantiles(ordered, compute_knot_outputs(len(ordered), has_fine_structure(ordered)))


def compute_knot_outputs(n: int, is_fine: bool) -> np.ndarray:
    """Return the outputs of the knots for `n` values. Fine knots are densest where the values are."""
    limit = -float(torch.special.ndtri(torch.tensor(1 / (n + 1), dtype=torch.float64)))
    inner_limit = max(limit - END_SEGMENT_WIDTH, limit / 3)
    if not is_fine:
        inner = np.linspace(-1, 1, int(np.clip(n ** (1 / 3), 4, 32)) - 2) * inner_limit
    else:
        extent = math.erf(inner_limit / FINE_KNOT_SPREAD)
        inner = FINE_KNOT_SPREAD * torch.linspace(-extent, extent, count_fine_knots(n)).erfinv().numpy()
    return np.array([-limit, *inner, limit])


def count_fine_knots(n: int) -> int:
    return min(MAX_FINE_KNOTS, n // ROWS_PER_FINE_KNOT)


def has_fine_structure(ordered: np.ndarray) -> bool:
    """Return whether `ordered` has peaks or gaps that a spline with the usual knots leaves significant."""
    bin_count = count_fine_knots(len(ordered))
    if bin_count < MIN_FINE_KNOTS:
        return False
    knots = interpolate_quantiles(ordered, compute_knot_outputs(len(ordered), is_fine=False))
    bin_edges = torch.special.ndtri(torch.arange(1, bin_count).double() / bin_count)
    thresholds = evaluate_spline(bin_edges[:, None], knots[:, None], inverse=True)[0][:, 0]
    counts = np.diff([0, *ordered.searchsorted(thresholds.numpy()), len(ordered)])
    return bool(counts.var() > MIN_DISPERSION * counts.mean())


def interpolate_quantiles(ordered: np.ndarray, outputs: np.ndarray) -> Tensor:
    inputs = np.quantile(ordered, torch.special.ndtr(torch.tensor(outputs)).numpy(), method="weibull")
    widths = np.maximum(np.diff(inputs), 1e-9)
    secants = np.diff(outputs) / widths
    slopes = np.array([secants[0], *np.sqrt(secants[:-1] * secants[1:]), secants[-1]])
    return torch.tensor(np.array([inputs[0] + np.cumsum([0, *widths]), outputs, slopes]))


def create_edge_knots(low: float, high: float) -> Tensor:
    """Return knots of a map that is the identity except within a thin margin of each finite bound.

    Its inverse is a softplus at each bound, which turns the density's edge into a short exponential tail.
    """
    positions = torch.tensor(EDGE_KNOT_POSITIONS, dtype=torch.float64)
    offsets = EDGE_MARGIN * torch.stack([softplus(positions), positions])
    slopes = 1 / positions.sigmoid()
    lower = torch.vstack([low + offsets, slopes])
    upper = torch.vstack([high - offsets, slopes]).flip(1)
    return torch.cat([knots for knots in (lower, upper) if knots.isfinite().all()], dim=1)


def pad_knots(knots: Tensor, count: int) -> Tensor:
    """Return `count` knots for the same spline. The further ones lie on its linear tail."""
    distances = torch.arange(1.0, 1 + count - knots.shape[1])
    last_input, last_output, slope = knots[:, -1]
    padding = [
        last_input + distances.double() / slope,
        last_output + distances.double(),
        slope.expand(len(distances)),
    ]
    return torch.cat([knots, torch.stack(padding)], dim=1)


def evaluate_spline(value: Tensor, knots: Tensor, inverse: bool = False) -> tuple[Tensor, Tensor]:
    """Map `value` of shape (rows, columns) through the spline or its inverse. Adds the forward slope."""
    edges = knots[int(inverse)]
    clamped = value.clamp(edges[:, 0], edges[:, -1])
    column_offsets = edges.shape[1] * torch.arange(len(edges), device=value.device)
    segment = (clamped[..., None] >= edges[:, 1:-1]).sum(2) + column_offsets
    x, y, left_slope = knots.flatten(1)[:, segment].unbind()
    x_end, y_end, right_slope = knots.flatten(1)[:, segment + 1].unbind()
    width = x_end - x
    height = y_end - y
    secant = height / width
    curvature = left_slope + right_slope - 2 * secant
    if inverse:  # the position in the segment is the root of a quadratic
        level = (clamped - y) / height
        b = left_slope - level * curvature
        position = 2 * secant * level / (b + (b * b + 4 * (secant - b) * secant * level).clamp(min=0).sqrt())
    else:
        position = (clamped - x) / width
    product = position * (1 - position)
    denominator = secant + curvature * product
    slope = (secant / denominator).square() * (
        right_slope * position.square() + 2 * secant * product + left_slope * (1 - position).square()
    )
    if inverse:
        return x + position * width + (value - clamped) / slope, slope
    inside = y + height * (secant * position.square() + left_slope * product) / denominator
    return inside + (value - clamped) * slope, slope
