"""The fixed-step solvers, against closed forms."""

import math
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrun.core.types import FixedStepSolver
from flowrun.models.solvers.fixed_step import solve_fixed_steps

SOLVERS = get_args(FixedStepSolver)
ORIGIN = torch.zeros(1, 1, dtype=torch.float64)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2), ("multistep", 3)])
@pytest.mark.parametrize(("start", "end"), [(0.2, 1.0), (1.0, 0.2)])
def test_order_of_convergence(solver, order, start, end):
    def compute_error(count):
        x = solve_fixed_steps(lambda x, t: x * t[:, None].cos(), ORIGIN + 1, start, end, count, 1, solver)
        return abs(x[-1].item() - math.exp(math.sin(end) - math.sin(start)))

    assert math.log2(compute_error(256) / compute_error(512)) == pytest.approx(order, abs=0.1)


@given(st.sampled_from(SOLVERS), st.integers(1, 130), st.integers(1, 25))
def test_steps_count_evaluations_and_frames_are_evenly_timed(solver, evaluation_count, frame_count):
    times = []

    def compute_velocity(x, t):
        times.append(t.item())
        return torch.ones_like(x)

    frames = solve_fixed_steps(compute_velocity, ORIGIN, 0.0, 1.0, evaluation_count, frame_count, solver)
    assert len(times) == evaluation_count
    if solver != "multistep":
        assert times == pytest.approx([step / evaluation_count for step in range(evaluation_count)])
    assert frames.flatten().tolist() == pytest.approx(
        [frame / frame_count for frame in range(frame_count + 1)]
    )


def test_multistep_steps_are_shortest_at_the_source_in_both_directions():
    def list_times(start, end):
        times = []
        solve_fixed_steps(lambda x, t: times.append(t.item()) or x, ORIGIN, start, end, 10, 1, "multistep")
        return times

    forward = list_times(0.0, 1.0)
    assert forward[1] < 0.06
    assert list_times(1.0, 0.0)[:0:-1] == pytest.approx(forward[1:])
