"""A multilayer perceptron as a velocity field."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from flowrun.core.types import Size
from flowrun.models.limits import check_parameter_count

MIN_ONEDNN_MULTIPLICATIONS = 2**23


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return x @ weight.T + bias. Large products use oneDNN, which on AMD is up to twice as fast as MKL."""
    use_onednn = (
        not torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and torch.backends.mkldnn.is_available()
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * len(weight) >= MIN_ONEDNN_MULTIPLICATIONS
    )
    if use_onednn:
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def propagate_vectors(vectors: Tensor, slopes: Tensor, weight: Tensor) -> Tensor:
    """Return (vectors * slopes) @ weight.T for each row of `slopes`, with shape (batch, vectors, outputs).

    `vectors` has shape (batch, vectors, inputs), or (vectors, inputs) if all rows share them.
    """
    if vectors.ndim == 3 or len(slopes) < len(weight):  # either way, the smaller intermediate is built
        return apply_linear(vectors * slopes[:, None], weight)
    return apply_linear(slopes, (vectors[:, None] * weight).flatten(0, 1)).unflatten(1, (len(vectors), -1))


class MLP(nn.Module):
    """`depth` hidden SiLU layers of `width` units, applied to (x, t, cond)."""

    def __init__(self, dim: int, width: Size = 64, depth: Size = 3, conditions: int = 0) -> None:
        super().__init__()
        sizes = [dim + 1 + conditions, *[width] * depth, dim]
        check_parameter_count(
            sum(a * b for a, b in pairwise(sizes)), f"field.width={width} and field.depth={depth}"
        )
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        with torch.no_grad():
            for layer in layers[1:-1]:
                layer.weight.normal_(std=1 / math.sqrt(width))
            # Large first-layer weights and spread biases learn fine structure several times faster.
            layers[0].weight.normal_(std=3 / math.sqrt(dim + 1))
            layers[0].weight[:, dim + 1 :].normal_(std=1 / math.sqrt(conditions + 1))
            layers[0].bias.normal_()
            layers[-1].weight.zero_()
            layers[-1].bias.zero_()

    def get_layer_parameters(self) -> list[tuple[Tensor, Tensor]]:
        return [(layer.weight, layer.bias) for layer in self.layers]  # type: ignore[misc]

    def concatenate_inputs(self, x: Tensor, t: Tensor, cond: Tensor | None) -> Tensor:
        time = (4 * t - 2)[:, None]  # about the variance of a standardized column
        return torch.cat([x, time] if cond is None else [x, time, cond], dim=1)

    def forward(self, x: Tensor, t: Tensor, cond: Tensor | None = None) -> Tensor:
        *hidden_layers, output_layer = self.get_layer_parameters()
        h = self.concatenate_inputs(x, t, cond)
        for weight, bias in hidden_layers:
            h = silu(apply_linear(h, weight, bias), inplace=not torch.is_grad_enabled())
        return apply_linear(h, *output_layer)

    def compute_velocity_and_divergence(
        self, x: Tensor, t: Tensor, probe: Tensor | None, cond: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The Jacobian is W_out S_n W_n ... W_2 S_1 W_in, where the diagonal S_k has the slopes of layer k.

        For its trace, the columns of W_in are propagated forward and the rows of W_out backward.
        """
        *hidden_layers, output_layer = self.get_layer_parameters()
        h = self.concatenate_inputs(x, t, cond)
        slopes = []
        for weight, bias in hidden_layers:
            preactivation = apply_linear(h, weight, bias)
            gate = preactivation.sigmoid()
            h = preactivation * gate
            slopes.append(torch.lerp(h, gate.new_ones(()), gate))
        input_weight, *inner_weights = (weight for weight, _ in hidden_layers)
        tangents = input_weight[:, : x.shape[1]].T
        cotangents = output_layer[0]
        if probe is not None:
            tangents = (probe @ tangents)[:, None]
            cotangents = (probe @ cotangents)[:, None]
        if probe is None and inner_weights and 2 * x.shape[1] > len(input_weight):
            # The trace is cyclic, so W_out can join W_in. The backward product is then elementwise.
            tangents = cotangents.T @ tangents
            cotangents = slopes.pop()[:, :, None] * inner_weights.pop()
        elif inner_weights:
            cotangents = propagate_vectors(cotangents, slopes.pop(), inner_weights.pop().T)
        for layer_slopes, weight in zip(slopes, inner_weights, strict=False):
            tangents = propagate_vectors(tangents, layer_slopes, weight)
        return apply_linear(h, *output_layer), ((tangents * cotangents).sum(-2) * slopes[-1]).sum(1)
