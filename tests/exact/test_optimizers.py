"""The optimizers and gradient clipping against their counterparts in torch."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from flowrun.training.optimizers import AdamW, Muon, RMSprop, clip_gradients


@pytest.mark.parametrize(
    ("create_optimizer", "create_reference"),
    [
        (partial(AdamW, betas=(0.9, 0.99)), partial(torch.optim.AdamW, betas=(0.9, 0.99))),
        (RMSprop, partial(torch.optim.RMSprop, momentum=0.9)),
    ],
)
@torch.no_grad()
def test_optimizer_continues_from_the_state_of_its_torch_counterpart(create_optimizer, create_reference):
    expected = [nn.Parameter(torch.randn(shape)) for shape in ((3, 4), (5,))]
    reference = create_reference(expected, lr=0.01, weight_decay=0.1)

    def set_gradients():
        for parameter in expected:
            parameter.grad = torch.randn_like(parameter)

    set_gradients()
    reference.step()
    actual = [nn.Parameter(parameter.clone()) for parameter in expected]
    optimizer = create_optimizer(actual, 0.1)
    optimizer.load_state_dict(copy.deepcopy(reference.state_dict()))
    for _ in range(3):
        set_gradients()
        for parameter, other in zip(actual, expected, strict=True):
            parameter.grad = other.grad.clone()
        optimizer.step(0.01)
        reference.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_clipping_equals_torch(max_norm):
    actual = [nn.Parameter(torch.zeros(shape)) for shape in ((3, 4), (5,))]
    expected = copy.deepcopy(actual)
    for parameter, other in zip(actual, expected, strict=True):
        parameter.grad = torch.randn_like(parameter)
        other.grad = parameter.grad.clone()
    clip_gradients(actual, max_norm)
    nn.utils.clip_grad_norm_(expected, max_norm)
    torch.testing.assert_close([p.grad for p in actual], [p.grad for p in expected])


def test_muon_on_convolution_kernel_equals_torch_muon_on_matrix():
    initial_weights = torch.randn(16, 32, 3, 3)
    kernel = nn.Parameter(initial_weights.clone())
    matrix = nn.Parameter(initial_weights.flatten(1).clone())
    optimizer = Muon([kernel], 0.1)
    reference_optimizer = torch.optim.Muon([matrix], 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        with torch.no_grad():
            optimizer.step(0.01)
        reference_optimizer.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.03 * (kernel - initial_weights).norm()


def compute_muon_update(gradient):
    parameter = nn.Parameter(torch.zeros_like(gradient))
    parameter.grad = gradient
    optimizer = Muon([parameter], 0.0)
    with torch.no_grad():
        optimizer.step(1.0)
    return parameter.detach()


@pytest.mark.parametrize("scale", [1e-36, 1e-30, 1e-24, 1e-20, 1e20, 1e36])
def test_muon_update_is_independent_of_gradient_scale(scale):
    gradient = torch.randn(16, 32)
    expected = compute_muon_update(gradient)
    torch.testing.assert_close(compute_muon_update(scale * gradient), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("scale", [0.0, 1e-44, 1e-40])
def test_muon_update_is_bounded_for_zero_or_subnormal_gradient(scale):
    assert compute_muon_update(scale * torch.randn(16, 32)).abs().max() < 2
