"""Convolutions that select a faster algorithm than torch's for float32 on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowrun.models.kernels import can_use_kernels

MIN_CHANNELS = 48  # with fewer, Winograd's transforms cost what they save
MIN_PIXELS = 1024  # in a batch; the same holds for the transform of the filters


class FastConv2d(nn.Conv2d):
    """Computes a 1 x 1 convolution as a matrix product, and a 3 x 3 one by Winograd's algorithm."""

    def forward(self, x: Tensor) -> Tensor:
        if not can_use_kernels(x) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        if self.kernel_size == (1, 1):
            return F.linear(x.movedim(1, 3), self.weight.flatten(1), self.bias).movedim(3, 1)
        # The kernel has only first derivatives, and the gradient of a log-density requires second ones.
        differentiates_inputs_only = torch.is_grad_enabled() and not self.weight.requires_grad
        if differentiates_inputs_only or x.numel() < MIN_PIXELS * self.in_channels:
            return super().forward(x)
        from flowrun.models.kernels.winograd import convolve  # Numba is slow to import

        assert self.bias is not None
        return convolve(x, self.weight, self.bias)


def is_supported(layer: nn.Conv2d) -> bool:
    is_dense = layer.stride == layer.dilation == (1, 1) and layer.groups == 1
    is_wide = all(
        count >= MIN_CHANNELS and count % 16 == 0 for count in (layer.in_channels, layer.out_channels)
    )
    preserves_size = (layer.kernel_size, layer.padding) in (((1, 1), (0, 0)), ((3, 3), (1, 1)))
    return (
        is_dense and is_wide and preserves_size and layer.padding_mode == "zeros" and layer.bias is not None
    )


def accelerate_convolutions(network: nn.Module) -> None:
    """Give `network` the channels-last layout, and make each supported convolution a `FastConv2d`."""
    network.to(memory_format=torch.channels_last)
    for layer in network.modules():
        if type(layer) is nn.Conv2d and is_supported(layer):
            layer.__class__ = FastConv2d  # keeps the parameters and their names
