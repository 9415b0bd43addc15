"""A velocity field whose layers are modulated by the conditions (FiLM; Perez et al. 2018)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from flowrun.core.errors import ConfigError
from flowrun.core.types import Size
from flowrun.models.limits import check_parameter_count


class ModulatedMLP(nn.Module):
    """`depth` residual SiLU layers of `width` units on (x, t). `cond` shifts and scales each of them."""

    def __init__(self, dim: int, conditions: int, width: Size = 64, depth: Size = 3) -> None:
        super().__init__()
        if not conditions:
            raise ConfigError(
                "field=modulated requires conditions. Pass data.condition=[c], or use field=mlp."
            )
        check_parameter_count(
            width * (2 * dim + depth * (width + 2 * conditions)),
            f"field.width={width} and field.depth={depth}",
        )
        first = nn.Linear(dim + 1, width)
        self.layers = nn.ModuleList([first, *(nn.Linear(width, width) for _ in range(depth - 1))])
        self.modulation = nn.Linear(conditions, 2 * depth * width)
        self.output_layer = nn.Linear(width, dim)
        with torch.no_grad():
            first.weight.normal_(std=2 / math.sqrt(dim + 1))
            first.bias.normal_()
            self.output_layer.weight.zero_()
            self.output_layer.bias.zero_()

    def forward(self, x: Tensor, t: Tensor, cond: Tensor) -> Tensor:
        shifts, scales = self.modulation(cond).unflatten(1, (2, len(self.layers), -1)).unbind(1)
        h = torch.cat([x, (4 * t - 2)[:, None]], dim=1)
        for index, (layer, shift, scale) in enumerate(
            zip(self.layers, shifts.unbind(1), scales.unbind(1), strict=True)
        ):
            shifted = layer(h) + shift
            activation = silu(torch.addcmul(shifted, shifted, scale))
            h = h + activation if index else activation
        return self.output_layer(h)
