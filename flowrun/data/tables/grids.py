"""The grids and bounds of numbers: their detection, and the moves that put samples on and within them."""

import math

import numpy as np
import torch
from torch import Tensor

# Candidate steps, times a power of ten, with the fraction of values that must lie on the grid.
ROUND_STEPS = {5: 0.99, 2.5: 0.99, 2: 0.99, 1: 0.95}
GRID_TOLERANCE = 2e-3  # in steps
SAMPLE_SIZE = 100_000
SCREENING_STRIDE = 16  # one distinct value in this many already rules out most steps
MIN_EDGE_EVIDENCE = 4.0  # a log-likelihood ratio, which a normal tail exceeds once in a thousand samples


def count_off_grid(offsets: np.ndarray, counts: np.ndarray, steps: list[float]) -> np.ndarray:
    """For each of `steps`, sum the `counts` of the `offsets` that are not a nonzero multiple of it."""
    positions = offsets / np.array(steps)[:, None]
    nearest = positions.round()
    return (~(np.abs(positions - nearest) < GRID_TOLERANCE) | (nearest == 0)) @ counts


def detect_grid(values: np.ndarray) -> tuple[float, float]:
    """Return the coarsest step between `values`, which is 0 if they are continuous, and a grid point."""
    distinct, counts = np.unique(values[:SAMPLE_SIZE].astype(np.float64), return_counts=True)
    if len(distinct) == 1:  # the other values are too rare to be in the sample
        distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    mode = distinct[counts.argmax()]
    span = float(distinct[-1] - distinct[0])
    if not math.isfinite(span):
        return 0.0, 0.0
    offsets = distinct[distinct != mode] - mode
    weights = counts[distinct != mode]
    total_count = weights.sum()
    is_integer = bool((distinct == distinct.round()).all())

    exponent = math.floor(math.log10(span))
    fractions = {
        float(f"{step}e{exponent - k}"): fraction for k in range(8) for step, fraction in ROUND_STEPS.items()
    }
    finest_step = span / round(span / max(np.diff(distinct).min(), span / 1e4))  # such as 1 / 255
    steps = sorted({*fractions, finest_step}, key=lambda step: -step if step in fractions else -0.99 * step)
    lower_bounds = count_off_grid(offsets[::SCREENING_STRIDE], weights[::SCREENING_STRIDE], steps)
    for step, lower_bound in zip(steps, lower_bounds, strict=True):
        if step > 1.001 * span or (is_integer and step % 1):
            continue
        max_count = (1 - fractions.get(step, 0.99)) * total_count
        if lower_bound <= max_count and count_off_grid(offsets, weights, [step])[0] <= max_count:
            rounded_mode = round(mode / step) * step  # float32 represents 0.3 inexactly
            return step, float(rounded_mode if abs(rounded_mode - mode) < GRID_TOLERANCE * step else mode)
    if is_integer:
        return 1.0, 0.0
    if counts.max() > max(2, 0.005 * counts.sum()):  # a point mass, such as 0, needs a cell of finite width
        return float(f"1e{math.floor(math.log10(np.median(np.abs(offsets)))) - 3}"), float(mode)
    return 0.0, 0.0


def dequantize_sorted(values: np.ndarray, step: float) -> np.ndarray:
    """Return `values` plus uniform noise of width `step`, in ascending order."""
    return np.sort(values + step * (np.random.default_rng(0).random(len(values)) - 0.5))


def round_outward(low: float, high: float, span: float) -> tuple[float, float]:
    """Widen an interval to multiples of a power of ten below `span` / 10, which hides its exact ends."""
    if not 0 < span < math.inf:
        return low, high
    unit = 10.0 ** (math.floor(math.log10(span)) - 1)
    return float(np.floor(round(low / unit, 6)) * unit), float(np.ceil(round(high / unit, 6)) * unit)


def has_sharp_edge(ordered: np.ndarray) -> bool:
    """Return whether `ordered` values are about as dense at their start as further in, unlike a tail.

    The first spacings must also be much likelier under a constant density than under a normal tail.
    """
    n = len(ordered)
    k = min(max(20, min(n // 25, 100), n // 50), (n - 1) // 4)
    if k < 5 or abs(ordered[k] - ordered[0]) >= 1.8 * abs(ordered[2 * k] - ordered[k]):
        return False
    spacings = np.abs(np.diff(ordered[: 2 * k + 1]))
    normal_quantiles = torch.special.ndtri((torch.arange(2 * k + 1).double() + 0.625) / (n + 0.25))
    normal_spacings = normal_quantiles.diff().numpy()
    log_ratio = np.log((spacings / normal_spacings).mean() / spacings.mean()) + np.log(normal_spacings).mean()
    return bool(len(spacings) * log_ratio > MIN_EDGE_EVIDENCE)


def round_to_grid(values: Tensor, step: float, origin: float) -> Tensor:
    """Return the nearest `origin` + k * `step` to each of `values`. A `step` of 0 changes nothing."""
    if not step:
        return values
    decimal_factor = 10.0 ** max(0, 6 - math.floor(math.log10(step)))
    # Exporters store a Python number in float32.
    spacing, offset, factor = values.new_tensor([step, origin, decimal_factor])
    on_grid = offset + spacing * ((values - offset) / spacing).round()
    # Rounding to decimal digits turns 5.6000000000000005 into 5.6.
    return ((on_grid * factor).round() / factor).where(on_grid.round() != on_grid, on_grid) + 0.0


def reflect_into_range(values: Tensor, low: float, high: float) -> Tensor:
    """Mirror `values` at the bound that they exceed, to a depth of at most a quarter of the range.

    A bound is often the value of one record, and clipping would return that value many times.
    """
    minimum, maximum, max_depth = values.new_tensor([low, high, min(max((high - low) / 4, 1e-300), 1e30)])
    inside = values.clamp(minimum, maximum)
    excess = values - inside
    return inside - excess / (1 + excess.abs() / max_depth)
