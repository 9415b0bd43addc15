"""The float32 kernels against the torch code that defines them, which runs in float64."""

import copy
import math

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrun.core.errors import DivergenceError
from flowrun.core.seeding import use_random_stream
from flowrun.models.fields.planar import GatedPlanar
from flowrun.models.flows.base import SolveOptions
from flowrun.models.flows.ode import CNF
from flowrun.models.flows.planar import PlanarFlow
from flowrun.models.kernels import primitives, tiles
from flowrun.models.solvers.rk4 import RK4, integrate
from tests.support import perturb_parameters

DIMS = st.integers(1, 7)
CONDITION_DIMS = st.integers(0, 4)
ROW_COUNTS = st.sampled_from([1, 5, 127, 128, 129, 300])  # around the size of a tile


def create_cnf(dim, width, condition_dim, step_count=3):
    field = perturb_parameters(GatedPlanar(dim, width, 4, conditions=condition_dim), 0.05)
    return CNF(field, RK4(step_count, jitter=0.8))


def compute_in_both_precisions(function, flow, row_count, dim, condition_dim):
    """Return `function(flow, x, cond)` in float32, which uses the kernels, and in float64, which cannot."""
    x = torch.randn(row_count, dim)
    cond = torch.randn(row_count, condition_dim) if condition_dim else None
    results = []
    for dtype in (torch.float32, torch.float64):
        inputs = [None if tensor is None else tensor.to(dtype, copy=True) for tensor in (x, cond)]
        with use_random_stream(0, "grid"):
            results.append(function(copy.deepcopy(flow).to(dtype), *inputs))
    return results


def assert_all_close(actual, expected, tolerance):
    """Compare lists of tensors, with a `tolerance` that is relative to the largest value of each."""
    for tensor, reference in zip(actual, expected, strict=True):
        scale = 1e-3 + float(reference.detach().abs().max())
        torch.testing.assert_close(tensor.double(), reference, rtol=0, atol=tolerance * scale)


def compute_results_and_gradients(flow, x, cond, reverse, inputs=()):
    y, logdet, penalty = flow.with_condition(cond).transport_with_logdet(x, SolveOptions(reverse))
    penalties = [] if penalty is None else [penalty]
    loss = y.square().mean() + logdet.sin().mean() + 3 * sum(penalties)
    return [y, logdet, *penalties, *torch.autograd.grad(loss, [*flow.parameters(), *inputs])]


def test_tanh_has_float32_accuracy():
    x = np.float32([*np.linspace(-12, 12, 20_001), 1e30, -math.inf])
    tanh = primitives.tanh
    actual = numba.njit(lambda x: np.array([tanh(value) for value in x]))(x)
    assert np.abs(actual - np.tanh(np.float64(x))).max() < 5e-7


@given(DIMS, st.integers(1, 10), CONDITION_DIMS, ROW_COUNTS, st.integers(1, 4), st.booleans())
def test_rk4_kernel_equals_autograd(dim, width, condition_dim, row_count, step_count, reverse):
    def compute(flow, x, cond):
        inputs = [tensor.requires_grad_() for tensor in (x, cond) if tensor is not None]
        return compute_results_and_gradients(flow, x, cond, reverse, inputs)

    flow = create_cnf(dim, width, condition_dim, step_count)
    assert_all_close(*compute_in_both_precisions(compute, flow, row_count, dim, condition_dim), 1e-3)


@given(DIMS, st.integers(1, 10), CONDITION_DIMS, ROW_COUNTS, st.booleans())
@torch.no_grad()
def test_dopri5_kernel_equals_torch_solver(dim, width, condition_dim, row_count, reverse):
    def compute(flow, x, cond):
        flow = flow.with_condition(cond)
        options = SolveOptions(reverse, tolerance=1e-6)
        return [flow.transport(x, options), *flow.transport_with_logdet(x, options)[:2]]

    flow = create_cnf(dim, width, condition_dim).eval()
    assert_all_close(*compute_in_both_precisions(compute, flow, row_count, dim, condition_dim), 5e-4)


@pytest.mark.parametrize("masked_dims", [[1], [2, 0], [0, 1, 2]])
def test_masked_kernels_equal_autograd_on_the_masked_field(masked_dims):
    field = create_cnf(3, 6, 4).field
    x = torch.randn(130, 3, requires_grad=True)
    cond = torch.randn(130, 4)
    masks = torch.ones(130, 3)
    masks[:, masked_dims] = cond[:, -len(masked_dims) :] = (torch.rand(130, len(masked_dims)) < 0.6).float()
    times = np.linspace(1, 0, 7)
    weights = np.ones((3, 4))

    def compute_velocity(x, t):
        return masks * field(masks * x, t, cond)

    results = []
    for y, logdet, penalty in (
        field.integrate_rk4(x, times, weights, cond, masked_dims),
        integrate(compute_velocity, x, times, torch.ones(3, 4), None),
    ):
        loss = y.square().sum() + logdet.sin().sum() + penalty
        results.append([y, logdet, *torch.autograd.grad(loss, [x, *field.parameters()])])
    assert_all_close(results[0], [tensor.double() for tensor in results[1]], 1e-3)
    with torch.no_grad():
        state = field.solve_dopri5(torch.nn.functional.pad(x, (0, 1)), 1.0, 0.0, 1e-6, cond, masked_dims)
        y, logdet, _ = RK4(40).solve(compute_velocity, x, 1.0, 0.0, None)
    torch.testing.assert_close(state, torch.column_stack([y, logdet]), rtol=0, atol=1e-3)


@given(DIMS, st.integers(1, 20), CONDITION_DIMS, ROW_COUNTS)
def test_planar_layer_kernel_equals_autograd(dim, depth, condition_dim, row_count):
    def compute(flow, x, cond):
        with torch.no_grad():
            inverse = flow.with_condition(cond).transport_with_logdet(x, SolveOptions(reverse=True))
        return [*inverse[:2], *compute_results_and_gradients(flow, x, cond, reverse=False)]

    flow = perturb_parameters(PlanarFlow(dim, False, depth, condition_dim))
    assert_all_close(*compute_in_both_precisions(compute, flow, row_count, dim, condition_dim), 2e-3)


@pytest.mark.parametrize("create_flow", [lambda: create_cnf(3, 8, 2), lambda: PlanarFlow(3, False, 5, 2)])
def test_threads_do_not_change_results(create_flow, monkeypatch):
    flow = perturb_parameters(create_flow())
    x = torch.randn(700, 3)
    cond = torch.randn(700, 2)
    monkeypatch.setattr(tiles, "MIN_OPERATIONS_PER_THREAD", 1)
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr(tiles, "get_available_threads", lambda count=thread_count: count)
        with use_random_stream(0, "grid"):
            results.append(compute_results_and_gradients(flow, x, cond, reverse=False))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_dopri5_kernel_reports_weights_that_are_not_finite():
    flow = create_cnf(2, 4, 0).eval()
    flow.field.hypernetwork[-1].bias[0] = math.nan
    with pytest.raises(DivergenceError):
        flow.transport(torch.randn(5, 2))
