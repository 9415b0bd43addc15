"""The planar normalizing flow of Rezende and Mohamed (2015), the baseline of Chen et al. (2018)."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from flowrun.core.errors import UnsupportedOperationError
from flowrun.core.types import Size
from flowrun.models.flows.base import FORWARD, Flow, SolveOptions
from flowrun.models.kernels import can_use_kernels, convert_conditions
from flowrun.models.solvers.base import TransportResult

MARGIN = 1e-3  # keeps w . u above -1, where a layer would be singular in float32


class PlanarFlow(Flow):
    """`depth` layers y = z + u tanh(w . z + b), each with logdet = log(1 + (1 - tanh^2) w . u).

    The layers map in the direction of training: from the data to the source if `reverse`. The other
    direction solves for a root in each layer. Conditions shift b linearly.
    """

    export_error = "A planar flow has no fixed-step sampler, so it cannot be exported. Train model=rf or cnf."

    def __init__(self, dim: int, reverse: bool, depth: Size = 32, conditions: int = 0) -> None:
        super().__init__()
        self.reverse = reverse
        w = torch.randn(depth, dim) * math.sqrt(2 / dim)
        self.w = nn.Parameter(w)
        self.b = nn.Parameter(torch.randn(depth))
        self.shift = nn.Parameter(torch.zeros(depth, conditions)) if conditions else None
        # Under the constraint, this u, and not u = 0, makes a layer the identity.
        self.u = nn.Parameter(math.log(math.expm1(1 - MARGIN)) * w / w.square().sum(1, keepdim=True))

    def compute_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weights of [z, cond, 1], u, and the gain w . u of each layer.

        u is moved along w until the gain is above -1, which makes the layer invertible.
        """
        free_gain = torch.linalg.vecdot(self.w, self.u)
        gain = nn.functional.softplus(free_gain) - (1 - MARGIN)
        correction = (gain - free_gain) / torch.linalg.vecdot(self.w, self.w)
        weights = [self.w, self.b[:, None]] if self.shift is None else [self.w, self.shift, self.b[:, None]]
        return torch.cat(weights, dim=1), torch.addcmul(self.u, correction[:, None], self.w), gain

    def transport_through(self, x: Tensor, layers: slice | None, reverse: bool) -> TransportResult:
        """Apply or invert `layers`, or all of them."""
        parameters = [tensor if layers is None else tensor[layers] for tensor in self.compute_parameters()]
        cond = convert_conditions(self.cond, x)
        inverse = reverse != self.reverse
        has_kernel_gradients = not (x.requires_grad or cond.requires_grad or inverse)
        if not can_use_kernels(x) or (torch.is_grad_enabled() and not has_kernel_gradients):
            return apply_layers(x, cond, inverse, *parameters)
        from flowrun.models.kernels.planar_layers import PlanarLayers  # Numba is slow to import

        return TransportResult(*PlanarLayers.apply(x, cond, inverse, *parameters))

    def transport_with_logdet(self, x: Tensor, options: SolveOptions = FORWARD) -> TransportResult:
        return self.transport_through(x, None, options.reverse)

    def compute_trajectory(self, x: Tensor, frame_count: int, options: SolveOptions = FORWARD) -> Tensor:
        trajectory = [x]
        depth = len(self.w)
        for first, end in pairwise(frame * depth // frame_count for frame in range(frame_count + 1)):
            layers = (
                slice(first, end) if options.reverse == self.reverse else slice(depth - end, depth - first)
            )
            trajectory.append(self.transport_through(trajectory[-1], layers, options.reverse).x)
        return torch.stack(trajectory)

    def check_options(self, options: SolveOptions) -> None:
        if options.steps is not None:
            raise UnsupportedOperationError("A planar flow is a fixed stack of layers. Remove steps=.")


def apply_layers(
    x: Tensor, cond: Tensor, inverse: bool, inner: Tensor, u: Tensor, gains: Tensor
) -> TransportResult:
    """Apply the layers of `PlanarFlow.compute_parameters` to `x`, or invert them in reverse order."""
    dim = x.shape[1]
    sign = -1 if inverse else 1
    biases = nn.functional.linear(cond, inner[:, dim:-1], inner[:, -1])
    logdet = x.new_zeros(len(x))
    for w, b, direction, gain in list(zip(inner[:, :dim], biases.T, u, gains, strict=True))[::sign]:
        a = x @ w + b
        s = (invert_layer(a, gain) if inverse else a).tanh()
        x = x + sign * s[:, None] * direction
        logdet = logdet + sign * (1 + gain * (1 - s.square())).log()
    return TransportResult(x, logdet)


def invert_layer(r: Tensor, gain: Tensor) -> Tensor:
    """Solve c + gain tanh(c) = r for c, given gain > -1.

    On the root's side of zero, the left side is concave for gain > 0 and convex otherwise, so Newton's method
    converges monotonically from this start. Only the last step is differentiated.
    """

    def compute_newton_step(c: Tensor) -> Tensor:
        h = c.tanh()
        return (c + gain * h - r) / (1 + gain * (1 - h.square()))

    with torch.no_grad():
        c = r.sign() * (r.abs() - gain).relu()
        for _ in range(50):
            step = compute_newton_step(c)
            c = c - step
            if not (step.abs() > torch.finfo(r.dtype).eps ** 0.6 * (1 + c.abs())).any():
                break
    return c - compute_newton_step(c)
