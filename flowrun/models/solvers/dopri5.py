"""The error-controlled solver of every reported result: the Runge-Kutta pair of Dormand and Prince (1980).

It takes the same steps as torchdiffeq's dopri5, whose overhead exceeds the cost of a small field.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from flowrun.core.errors import DivergenceError
from flowrun.models.solvers.base import Velocity

STAGE_WEIGHTS = (  # the last row is the step itself
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
# Shampine's (1986) error estimate, and his quartic correction to the cubic Hermite interpolant.
ERROR_WEIGHTS = (71 / 86400, 0, -142 / 50085, 71 / 2880, -5751 / 169600, 44 / 1575, -1 / 60)
QUARTIC_WEIGHTS = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
FIRST_STEP = 0.02
MAX_STEPS = 2000


def combine_stages(h: float, weights: Sequence[float], stages: list[Tensor]) -> Tensor:
    total = h * weights[0] * stages[0]
    for weight, stage in zip(weights[1:], stages[1:], strict=True):
        if weight:
            total.add_(stage, alpha=h * weight)
    return total


def compute_max_rms_norm(error: Tensor) -> Tensor:
    """Return the largest RMS of any row. A mean over the batch would let easy rows hide a hard one."""
    return error.flatten(1).square().mean(1).max().sqrt()


def iter_accepted_steps(
    try_step: Callable[[float, float], float], tolerance: float
) -> Iterator[tuple[float, float]]:
    """Control the step size, and yield the start and the size of each accepted step.

    Both are fractions of the interval. `try_step` takes them, and returns its error in units of `tolerance`.
    """
    progress = 0.0
    step_size = FIRST_STEP
    for _ in range(MAX_STEPS):
        step_size = min(step_size, 1 - progress)
        error = try_step(progress, step_size)
        if error <= 1:
            yield progress, step_size
            if step_size == 1 - progress:
                return
            progress += step_size
        growth = 0.9 * max(error, 1e-10) ** -0.2
        step_size *= min(10, max(1 if error <= 1 else 0.2, growth))  # a NaN error shrinks the step
        if progress + step_size == progress:
            break
    raise DivergenceError(f"The ODE solve diverged: it cannot reach a tolerance of {tolerance:g}.")


def solve_dopri5(
    field: Velocity, x: Tensor, start: float, end: float, tolerance: float, frame_count: int
) -> Tensor:
    """Solve from `start` to `end`, and return `frame_count + 1` evenly timed points."""

    def evaluate_field(x: Tensor, progress: float) -> Tensor:
        return field(x, x.new_full((), start + progress * (end - start)).expand(len(x)))

    change = x

    def try_step(progress: float, step_size: float) -> float:
        nonlocal change
        h = step_size * (end - start)
        del stages[1:]
        for node, weights in zip(NODES, STAGE_WEIGHTS, strict=True):
            change = combine_stages(h, weights, stages)
            x_next = x + change
            stages.append(evaluate_field(x_next, progress + node * step_size))
        with torch.no_grad():
            scale = 1 + x.abs().max(x_next.abs())
            return float(compute_max_rms_norm(combine_stages(h / tolerance, ERROR_WEIGHTS, stages) / scale))

    trajectory = [x]
    stages = [evaluate_field(x, 0.0)]
    for progress, step_size in iter_accepted_steps(try_step, tolerance):
        h = step_size * (end - start)
        while len(trajectory) < frame_count:
            s = (len(trajectory) / frame_count - progress) / step_size
            if s > 1:
                break
            cubic = torch.lerp(h * stages[0] - change, change - h * stages[-1], s)
            correction = cubic + s * (1 - s) * combine_stages(h, QUARTIC_WEIGHTS, stages)
            trajectory.append(x + s * (change + (1 - s) * correction))
        x = x + change
        del stages[:-1]  # the last stage is the first of the next step
    return torch.stack([*trajectory, x])
