"""Continuous and planar flows against closed forms and autograd, in float64."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from flowrun.core.errors import DivergenceError
from flowrun.data.distributions import Normal
from flowrun.models.fields.mlp import MLP
from flowrun.models.fields.planar import GatedPlanar
from flowrun.models.flows.base import REVERSE, SolveOptions
from flowrun.models.flows.ode import ODEFlow
from flowrun.models.flows.planar import PlanarFlow, invert_layer
from flowrun.models.solvers.adaptive import Adaptive
from flowrun.models.solvers.base import compute_velocity_and_divergence
from flowrun.models.solvers.dopri5 import solve_dopri5
from flowrun.models.solvers.rk4 import RK4
from tests.support import compute_jacobians, perturb_parameters


class RecordingField(nn.Module):
    """v = rate * x. `times` has the time of each call."""

    def __init__(self, rate):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(rate, dtype=torch.float64))
        self.times = []

    def forward(self, x, t):
        self.times.append(t[0].item())
        return self.rate * x


def sample_points(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def compute_cosine_velocity(x, t):
    """The solution from x(0) = 1 is exp(sin t)."""
    return x * t[:, None].cos()


@pytest.mark.parametrize("solver", [Adaptive(tolerance=1e-8), RK4(40), RK4(40, jitter=0.8)])
def test_linear_decay_matches_closed_form(solver):
    z0 = torch.tensor([[0.5]], dtype=torch.float64)
    z, logdet, _ = solver.solve(lambda x, t: -0.8 * x, z0, 0.0, 1.3, None)
    assert z.item() == pytest.approx(0.176727, abs=1e-6)
    assert (Normal(1).log_prob(z0) - logdet).item() == pytest.approx(-0.003939, abs=1e-6)


def test_linear_field_gives_gaussian_density():
    matrix = 0.5 * sample_points(3, 3)
    x = sample_points(20, 3)
    x0, logdet, _ = ODEFlow(lambda x, t: x @ matrix.T, 1e-9).transport_with_logdet(x, REVERSE)
    linear_map = torch.linalg.matrix_exp(matrix)
    gaussian = torch.distributions.MultivariateNormal(torch.zeros(3).double(), linear_map @ linear_map.T)
    torch.testing.assert_close(Normal(3).log_prob(x0) + logdet, gaussian.log_prob(x), rtol=0, atol=1e-6)


def test_hutchinson_estimate_is_exact_when_averaged_over_all_probes():
    field = perturb_parameters(MLP(2)).double()
    x = sample_points(5, 2)
    t = torch.rand(5).double()
    probes = torch.tensor([[1.0, 1], [1, -1]]).double()[:, None].expand(-1, 5, -1)
    expected = compute_velocity_and_divergence(field, x, t, None)[1]
    for velocity in (field, field.forward):  # the field's own forward mode, then autograd
        mean = sum(compute_velocity_and_divergence(velocity, x, t, probe)[1] for probe in probes) / 2
        torch.testing.assert_close(mean, expected)


@given(st.integers(1, 9), st.integers(1, 6), st.integers(1, 5), st.integers(0, 2))
def test_mlp_divergence_equals_jacobian_trace(dim, width, depth, condition_dim):
    field = perturb_parameters(MLP(dim, width, depth, condition_dim)).double()
    x = sample_points(3, dim)
    t = torch.rand(3).double()
    cond = sample_points(3, condition_dim) if condition_dim else None
    trace = compute_jacobians(lambda x: field(x, t, cond), x).diagonal(dim1=1, dim2=2).sum(1)
    actual = field.compute_velocity_and_divergence(x, t, None, cond)
    torch.testing.assert_close(actual, (field(x, t, cond), trace))


def test_mlp_gives_same_result_for_large_batch_without_gradients():
    field = perturb_parameters(MLP(5, depth=4))
    x = torch.randn(2100, 5)
    t = torch.rand(2100)
    expected = field.compute_velocity_and_divergence(x, t, None)
    with torch.no_grad():
        actual = field.compute_velocity_and_divergence(x, t, None)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_dopri5_takes_same_steps_as_torchdiffeq(reverse):
    field = perturb_parameters(GatedPlanar(2, 8), 0.2).double()
    x = sample_points(10, 2)
    flow = ODEFlow(field, 1e-3)
    calls = []
    field.hypernetwork.register_forward_hook(lambda *_: calls.append(1))
    actual = flow.transport_with_logdet(x, SolveOptions(reverse))
    call_count = len(calls)
    expected = Adaptive(tolerance=1e-3).solve(field, x, *flow.get_time_span(reverse), None)
    assert 20 < call_count == len(calls) / 2
    torch.testing.assert_close(actual[:2], expected[:2], rtol=0, atol=1e-9)


@given(st.integers(1, 60), st.floats(0.1, 3), st.booleans())
def test_dopri5_dense_output_is_accurate(frame_count, length, reverse):
    start, end = (length, 0.0) if reverse else (0.0, length)
    expected = torch.linspace(start, end, frame_count + 1, dtype=torch.float64).sin().exp()
    trajectory = solve_dopri5(compute_cosine_velocity, expected[:1, None], start, end, 1e-9, frame_count)
    torch.testing.assert_close(trajectory.flatten(), expected, rtol=0, atol=1e-7)


def compute_gradients(solver, field, x):
    z, logdet, penalty = solver.solve(field, x, 1.0, 0.0, None)
    loss = z.square().sum() + logdet.sin().sum() + (0 if penalty is None else penalty)
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, [x, *field.parameters()])])


def test_adjoint_gradient_equals_direct_backpropagation():
    field = perturb_parameters(GatedPlanar(2, 4), 0.05).double()
    x = sample_points(4, 2).requires_grad_()
    actual = compute_gradients(Adaptive(tolerance=1e-9, adjoint=True), field, x)
    torch.testing.assert_close(actual, compute_gradients(RK4(200, 0, 0), field, x), rtol=1e-4, atol=1e-5)


def test_rk4_has_order_four():
    x = torch.ones(1, 1, dtype=torch.float64)
    results = [RK4(n).solve(compute_cosine_velocity, x, 0.0, 1.0, None).x.item() for n in (32, 64)]
    coarse_error, fine_error = (abs(result - math.exp(math.sin(1))) for result in results)
    assert math.log2(coarse_error / fine_error) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("reverse", [False, True])
def test_dopri5_keeps_time_in_unit_interval(reverse):
    field = RecordingField(0.01)
    ODEFlow(field).transport(torch.ones(1, 1), SolveOptions(reverse))
    assert 0 <= min(field.times) <= max(field.times) <= 1


@pytest.mark.parametrize("span", [(0.0, 1.0), (1.0, 0.0)])
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("rate", [0.0, 0.01, 3.0])
def test_adaptive_training_solver_keeps_time_in_unit_interval(span, adjoint, rate):
    field = RecordingField(rate)
    z, logdet, _ = Adaptive(adjoint=adjoint).solve(field, sample_points(4, 2), *span, None)
    forward_call_count = len(field.times)
    (z.square().sum() + logdet.sum()).backward()
    assert (len(field.times) > forward_call_count) == adjoint
    assert 0 <= min(field.times) <= max(field.times) <= 1


def test_row_accuracy_is_independent_of_easier_rows_in_batch():
    flow = ODEFlow(lambda x, t: x * (20 * t[:, None]).cos() * 8, 1e-5)
    hard_row = torch.ones(1, 1).double()
    batch = torch.cat([hard_row, torch.zeros(5000, 1)])
    torch.testing.assert_close(flow.transport(batch)[:1], flow.transport(hard_row), rtol=1e-12, atol=0)


def test_finite_time_singularity_raises_divergence_error():
    with pytest.raises(DivergenceError):
        ODEFlow(lambda x, t: x**3).transport(torch.tensor([[5.0]]))


def test_autograd_trace_works_in_inference_mode():
    layer = nn.Linear(2, 2)
    with torch.inference_mode():
        x = torch.ones(3, 2)
        _, divergence = compute_velocity_and_divergence(lambda x, t: layer(x), x, torch.ones(3), None)
    assert divergence.tolist() == pytest.approx([layer.weight.trace().item()] * 3)


@pytest.mark.parametrize("depth", [1, 5, 70])
def test_planar_flow_equals_its_definition(depth):
    flow = perturb_parameters(PlanarFlow(3, reverse=False, depth=depth), 0.3).double()
    x = sample_points(8, 3)

    def apply_layers(z):
        for w, b, u in zip(flow.w, flow.b, flow.compute_parameters()[1], strict=True):
            z = z + u * torch.tanh(z @ w + b)[:, None]
        return z

    y, logdet, _ = flow.transport_with_logdet(x)
    torch.testing.assert_close(logdet, compute_jacobians(apply_layers, x).logdet())
    actual, expected = (torch.autograd.grad(z.sin().sum(), flow.parameters()) for z in (y, apply_layers(x)))
    torch.testing.assert_close(actual, expected)


@given(st.floats(-0.999, 50), st.floats(-100, 100))
def test_invert_layer_finds_root(gain, r):
    c = invert_layer(*torch.tensor([[r], [gain]], dtype=torch.float64)).item()
    assert c + gain * math.tanh(c) == pytest.approx(r, abs=1e-9)


def test_constraint_keeps_every_planar_layer_invertible():
    flow = perturb_parameters(PlanarFlow(2, reverse=False, depth=500), 5).double()
    assert ((flow.w * flow.compute_parameters()[1]).sum(1) > -1).all()
