"""The peers' ODE code that several benchmarks share."""

import torch
import torchdiffeq
from torch import nn

from flowrun.models.fields.mlp import MLP

FORWARD_TIMES = torch.tensor([0.0, 1.0])
PEER_SOLVE_BATCH_SIZE = 4096
PEER_TOLERANCES = [10 ** (-exponent / 2) for exponent in range(6, 15)]
MAX_ERROR_RATIO = 1.5  # of a peer's error to flowrun's


def create_peer_velocity(field):
    """Return `field` as the function of (t, x) that peers take, with an MLP as an `nn.Sequential`."""
    if not isinstance(field, MLP):
        return lambda t, x: field(x, t.expand(len(x)))
    network = nn.Sequential(*[module for layer in field.layers for module in (layer, nn.SiLU())][:-1])
    return lambda t, x: network(field.concatenate_inputs(x, t.expand(len(x)), None))


def compute_autograd_trace(v, x, create_graph=False):
    """Return the trace of dv/dx for each row, with one backward pass for each column."""
    return sum(
        torch.autograd.grad(v[:, index].sum(), x, retain_graph=True, create_graph=create_graph)[0][:, index]
        for index in range(x.shape[1])
    )


def transport_with_torchdiffeq(velocity, x, tolerance):
    return torchdiffeq.odeint(velocity, x, FORWARD_TIMES, rtol=tolerance, atol=tolerance)[-1]
