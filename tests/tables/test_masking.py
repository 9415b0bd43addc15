"""A masked flow is a flow of each row's active coordinates, with an exact log-determinant."""

import pytest
import torch

from flowrun.interpolants import Linear
from flowrun.models.fields.mlp import MLP
from flowrun.models.fields.planar import GatedPlanar
from flowrun.models.flows.base import SolveOptions
from flowrun.models.flows.ode import CNF
from flowrun.models.flows.planar import PlanarFlow
from flowrun.models.flows.rectified import RectifiedFlow
from flowrun.models.masking import mask_flow
from flowrun.models.solvers.rk4 import RK4
from tests.support import compute_jacobians, perturb_parameters

FLOWS = {
    "cnf": lambda: CNF(GatedPlanar(3, width=8, hidden=4, conditions=3), RK4(steps=40)),
    "cnf with an mlp": lambda: CNF(MLP(3, width=8, depth=2, conditions=3), RK4(steps=10)),
    "rf": lambda: RectifiedFlow(MLP(3, width=8, depth=2, conditions=3), Linear()),
    "planar": lambda: PlanarFlow(3, reverse=True, depth=4, conditions=3),
}
COND = torch.tensor([[0.5, 1, 1], [0.5, 0, 1], [-1, 1, 0], [2, 0, 0]])
IS_ACTIVE = torch.stack([COND[:, 1], torch.ones(4), COND[:, 2]], dim=1).bool()


@pytest.mark.parametrize("name", FLOWS)
def test_a_masked_flow_ignores_inactive_coordinates_and_has_the_logdet_of_its_jacobian(name):
    flow = perturb_parameters(mask_flow(FLOWS[name](), [0, 2], is_conditional=True), 0.2).eval()
    conditioned = flow.with_condition(COND)
    options = SolveOptions(reverse=True)
    x = torch.randn(4, 3)
    y, logdet, _ = conditioned.transport_with_logdet(x, options)
    jacobians = compute_jacobians(lambda x: conditioned.transport(x, options), x)
    is_coupled = IS_ACTIVE[:, :, None] & IS_ACTIVE[:, None]
    torch.testing.assert_close(jacobians[~is_coupled], torch.eye(3).expand(4, 3, 3)[~is_coupled])
    torch.testing.assert_close(logdet, jacobians.logdet(), rtol=0, atol=2e-3)
    torch.testing.assert_close(conditioned.transport(y), x, rtol=0, atol=2e-3)
    assert logdet.abs().min() > 1e-3

    in_training = flow.train().with_condition(COND).transport_with_logdet(x, options)
    torch.testing.assert_close(in_training[:2], (y, logdet), rtol=0, atol=5e-3)
