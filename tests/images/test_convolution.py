"""The fast convolutions, against torch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from flowrun.models.fields.convolution import FastConv2d, accelerate_convolutions
from flowrun.models.kernels.winograd import convolve


@given(st.integers(1, 40), st.integers(1, 13), st.integers(1, 13), st.integers(1, 3), st.integers(1, 3))
def test_winograd_values_and_gradients_equal_direct_convolution(count, height, width, inputs, outputs):
    shapes = [(count, 16 * inputs, height, width), (16 * outputs, 16 * inputs, 3, 3), (16 * outputs,)]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    actual = convolve(*tensors)
    expected = torch.conv2d(*tensors, padding=1)
    direction = torch.randn_like(expected)
    results = ([y, *torch.autograd.grad(y, tensors, direction)] for y in (actual, expected))
    for a, b in zip(*results, strict=True):
        assert (a - b).abs().max() <= 3e-5 * b.abs().max()


@pytest.mark.parametrize("thread_count", [1, 2])
def test_acceleration_keeps_results_and_the_thread_count(thread_count):
    torch.set_num_threads(thread_count)
    options = [{"padding": 1}, {"padding": 1, "stride": 2}, {}, {"padding": 1, "padding_mode": "reflect"}]
    network = nn.Sequential(nn.Conv2d(48, 48, 1), *(nn.Conv2d(48, 48, 3, **each) for each in options))
    x = torch.randn(8, 48, 12, 12)
    expected = network(x)
    accelerate_convolutions(network)
    assert [isinstance(layer, FastConv2d) for layer in network] == [True, True, False, False, False]
    torch.testing.assert_close(network(x), expected, rtol=0, atol=1e-5)
    assert torch.get_num_threads() == thread_count


def test_frozen_network_has_second_derivatives():
    layer = nn.Conv2d(48, 48, 3, padding=1).requires_grad_(False)
    layer.bias.zero_()  # makes the gradient linear in x
    accelerate_convolutions(layer)
    x = torch.randn(8, 48, 12, 12, requires_grad=True)
    (gradient,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(gradient, x, x)[0], gradient, rtol=0, atol=1e-4)
