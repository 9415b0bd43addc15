"""Solvers that make a fixed number of network evaluations: Euler, midpoint and multistep."""

from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor

from flowrun.core.types import FixedStepSolver
from flowrun.models.solvers.base import Velocity

# Takes points and a fraction of the time span, and returns the derivative by that fraction.
Slope = Callable[[Tensor, float], Tensor]
Nodes = Iterator[tuple[float, Tensor]]  # the fraction and the points after each step
SOURCE_REFINEMENT = 0.6  # the first step of `multistep` is shorter than the mean by up to this fraction


def iter_euler_nodes(slope: Slope, x: Tensor, evaluation_count: int) -> Nodes:
    for step in range(evaluation_count):
        x = torch.add(x, slope(x, step / evaluation_count), alpha=1 / evaluation_count)
        yield (step + 1) / evaluation_count, x


def iter_midpoint_nodes(slope: Slope, x: Tensor, evaluation_count: int) -> Nodes:
    """Each step takes two evaluations. An odd count ends with an Euler step of half the length."""
    h = 1 / evaluation_count
    for step in range(0, evaluation_count, 2):
        midpoint = torch.add(x, slope(x, step * h), alpha=h)
        if step + 1 == evaluation_count:
            yield 1.0, midpoint
        else:
            x = torch.add(x, slope(midpoint, (step + 1) * h), alpha=2 * h)
            yield (step + 2) / evaluation_count, x


def integrate_polynomial(x: Tensor, slopes: dict[float, Tensor], start: float, end: float) -> Tensor:
    """Return `x` plus the integral from `start` to `end` of the polynomial through `slopes`, by time."""
    powers = np.vander(np.array(list(slopes)) - start, increasing=True).T
    integrals = [(end - start) ** degree / degree for degree in range(1, len(slopes) + 1)]
    for slope, weight in zip(slopes.values(), np.linalg.solve(powers, integrals).tolist(), strict=True):
        x = torch.add(x, slope, alpha=weight)
    return x


def iter_multistep_nodes(slope: Slope, x: Tensor, evaluation_count: int, reverse: bool) -> Nodes:
    """Predict by the two-step Adams-Bashforth rule, and correct by the two-step Adams-Moulton rule.

    The correction reuses the next prediction's slope, so it costs no evaluation. Steps are shortest at the
    source, where a trajectory turns towards its mode.
    """
    u = np.linspace(0, 1, evaluation_count + 1)
    grid = u - SOURCE_REFINEMENT * u * (1 - u) ** 2
    times = (1 - grid[::-1] if reverse else grid).tolist()
    slopes = {0.0: slope(x, 0.0)}
    for start, end in pairwise(times):
        predicted = integrate_polynomial(x, slopes, start, end)
        if end == 1:
            yield end, predicted
        else:
            slopes[end] = slope(predicted, end)
            x = integrate_polynomial(x, slopes, start, end)
            slopes = {time: slopes[time] for time in (start, end)}
            yield end, x


def interpolate_frames(x: Tensor, nodes: Nodes, frame_count: int) -> Tensor:
    """Return `frame_count + 1` evenly timed points on the polyline from `x` through `nodes`."""
    frames = [x]
    for (start, before), (end, after) in pairwise(chain([(0.0, x)], nodes)):
        while (fraction := len(frames) / frame_count) <= end:
            frames.append(
                after if fraction == end else before.lerp(after, (fraction - start) / (end - start))
            )
    return torch.stack(frames)


def solve_fixed_steps(
    field: Velocity,
    x: Tensor,
    start: float,
    end: float,
    evaluation_count: int,
    frame_count: int,
    solver: FixedStepSolver = "euler",
    step_scale: float = 1.0,
) -> Tensor:
    """Solve with `evaluation_count` calls of `field`, and return `frame_count + 1` evenly timed points.

    `step_scale` multiplies each displacement without changing the times at which `field` is evaluated.
    """
    span = end - start

    def compute_slope(x: Tensor, fraction: float) -> Tensor:
        return step_scale * span * field(x, x.new_full((), start + fraction * span).expand(x.shape[0]))

    if solver == "euler":
        nodes = iter_euler_nodes(compute_slope, x, evaluation_count)
    elif solver == "midpoint":
        nodes = iter_midpoint_nodes(compute_slope, x, evaluation_count)
    else:
        nodes = iter_multistep_nodes(compute_slope, x, evaluation_count, reverse=span < 0)
    return interpolate_frames(x, nodes, frame_count)
