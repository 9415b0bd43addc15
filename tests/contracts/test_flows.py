"""Properties of every field, solver and invertible model."""

import pytest
import torch

from flowrun.data.distributions import Normal
from flowrun.data.tables.fitting import fit_table_transform
from flowrun.models.flows.base import SolveOptions
from flowrun.models.solvers.base import ConditionedField, compute_velocity_and_divergence
from flowrun.pipelines.builders import build_flow
from tests.support import build_component, compose_config, compute_jacobians, list_choices, perturb_parameters

VECTOR_FIELDS = [
    name for name in list_choices("field") if not name.startswith(("unet", "diffusion", "modulated"))
]
INVERTIBLE_MODELS = [
    "model=cnf",
    "model=cnf field=mlp",
    "model=planar",
    "model=planar data=u1",
    *(f"model=rf interpolant={name}" for name in list_choices("interpolant")),
]


@pytest.mark.parametrize("name", VECTOR_FIELDS)
@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize("has_shared_time", [False, True])
def test_divergence_equals_autograd(name, dim, has_shared_time):
    field = perturb_parameters(build_component("field", name, dim=dim)).double()
    x = torch.randn(6, dim).double()
    t = torch.rand(1).double().expand(6) if has_shared_time else torch.rand(6).double()
    v, divergence = compute_velocity_and_divergence(field, x, t, None)
    torch.testing.assert_close(v, torch.cat([field(x[i : i + 1], t[i : i + 1]) for i in range(6)]))
    jacobians = compute_jacobians(lambda x: field(x, t), x)
    torch.testing.assert_close(divergence, jacobians.diagonal(0, 1, 2).sum(1))


@pytest.mark.parametrize("name", list_choices("solver"))
def test_solver_agrees_with_fine_rk4_grid(name):
    field = perturb_parameters(build_component("field", "planar", dim=2), 0.05)
    x = torch.randn(10, 2)
    actual = build_component("solver", name).solve(field, x, 1.0, 0.0, None)
    expected = build_component("solver", "rk4", "solver.steps=100").solve(field, x, 1.0, 0.0, None)
    torch.testing.assert_close(actual[:2], expected[:2], rtol=0, atol=2e-3)


@pytest.mark.parametrize("field_name", ["planar", "mlp"])
@pytest.mark.parametrize("solver_name", list_choices("solver"))
def test_conditional_field_gradient_equals_autograd(field_name, solver_name):
    field = perturb_parameters(build_component("field", field_name, dim=2, conditions=3), 0.03).double()
    x = torch.randn(5, 2).double()
    conditioned = ConditionedField(field, torch.randn(5, 3).double())

    def compute_gradients(solver, velocity):
        z, logdet, _ = solver.solve(velocity, x, 1.0, 0.0, None)
        return torch.autograd.grad(z.square().sum() + logdet.sum(), list(field.parameters()))

    # A plain function has neither a divergence method nor fused stages, so the solver uses autograd.
    expected = compute_gradients(build_component("solver", "rk4", "solver.steps=25"), conditioned.forward)
    actual = compute_gradients(build_component("solver", solver_name), conditioned)
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("overrides", INVERTIBLE_MODELS)
def test_round_trip_and_log_determinant(overrides):
    flow = build_flow(compose_config(*overrides.split()), fit_table_transform(Normal(3), Normal()))
    flow = perturb_parameters(flow, 0.02).double().eval()
    forward = SolveOptions(tolerance=1e-8)
    reverse = SolveOptions(reverse=True, tolerance=1e-8)
    x = torch.randn(4, 3).double()
    y, logdet, _ = flow.transport_with_logdet(x, forward)
    assert (y - x).abs().max() > 0.01
    torch.testing.assert_close(flow.transport_with_logdet(y, reverse)[:2], (x, -logdet), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(flow.transport(flow.transport(x, forward), reverse), x, rtol=1e-5, atol=1e-5)

    shifted = (x[:, None] + 1e-7 * torch.eye(3)).view(-1, 3)
    differences = flow.transport(shifted, forward) - flow.transport(x.repeat_interleave(3, 0), forward)
    torch.testing.assert_close((differences.view(4, 3, 3) / 1e-7).logdet(), logdet, rtol=0, atol=5e-3)
