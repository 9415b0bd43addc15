"""Rectified flow (Liu et al. 2022), whose velocity is E[dxt/dt | xt], and its distilled and kernel forms."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from flowrun.core.capabilities import Capability, Requirements
from flowrun.core.errors import UnsupportedOperationError
from flowrun.core.types import Count, Fraction, Positive, Size, Tolerance
from flowrun.data.couplings.base import Coupling
from flowrun.interpolants import Interpolant, Linear, broadcast_rows
from flowrun.models.fields.kernel import Kernel
from flowrun.models.flows.base import FORWARD, SolveOptions
from flowrun.models.flows.ode import ODEFlow
from flowrun.models.solvers.base import TransportResult, Velocity


class RectifiedFlow(ODEFlow):
    """An ODE flow that is fitted by regression along `interpolant`, with no solve during training."""

    capabilities = frozenset({Capability.INTERPOLANT})

    def __init__(
        self,
        field: nn.Module,
        interpolant: Interpolant,
        tolerance: Tolerance = 1e-5,
        start: Fraction = 0.0,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__(field, tolerance, encoder)
        self.interpolant = interpolant
        self.start = start
        self.end = interpolant.end
        self.requirements: Requirements = [
            (
                Capability.PAIRS,
                "A rectified flow is trained on pairs. Use coupling=independent or coupling=ot.",
            ),
            *interpolant.requirements,
        ]

    def get_training_times(self, fractions: Tensor) -> Tensor:
        """Map `fractions` in [0, 1) to the times at which the field is trained."""
        return self.start + fractions * (self.end - self.start)

    def regression(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the field's prediction at xt and its regression target, each of shape (batch, dim)."""
        field_input, target = self.compute_regression_pair(x0, x1, t)
        return self.evaluate_field(field_input, t), target

    def compute_regression_pair(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return xt and its velocity, in the scales of the field's input and output."""
        xt, velocity = self.interpolant.interpolate(x0, x1, t)
        if self.interpolant.source_scale == 1:
            return xt, velocity
        input_scale, output_scale, skip_scale = self.compute_scales(xt, t)
        return xt / input_scale, (velocity - skip_scale * xt) / output_scale

    def compute_scales(self, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (c_in, c_out, c_skip), for the velocity c_skip * x + c_out * field(x / c_in).

        The scales of VE span several decades. With a `data_scale`, the skip term alone is exact for normal
        data, so the network need not reproduce the noise (Karras et al. 2022).
        """
        alpha, beta, alpha_rate, beta_rate = self.interpolant.schedule(broadcast_rows(t, x))
        scale = self.interpolant.data_scale
        if scale is None:
            return torch.hypot(alpha, beta), torch.hypot(alpha_rate, beta_rate), torch.zeros_like(beta)
        deviation = torch.hypot(scale * alpha, beta)
        skip_scale = (scale**2 * alpha * alpha_rate + beta * beta_rate) / deviation.square()
        return deviation, scale * (alpha * beta_rate - beta * alpha_rate).abs() / deviation, skip_scale

    def get_velocity(self, reverse: bool) -> Velocity:
        def compute_rescaled_velocity(x: Tensor, t: Tensor) -> Tensor:
            input_scale, output_scale, skip_scale = self.compute_scales(x, t)
            return skip_scale * x + output_scale * self.evaluate_field(x / input_scale, t)

        return (
            super().get_velocity(reverse) if self.interpolant.source_scale == 1 else compute_rescaled_velocity
        )

    def compute_trajectory(self, x: Tensor, frame_count: int, options: SolveOptions = FORWARD) -> Tensor:
        x = x if options.reverse else x * self.interpolant.source_scale
        return super().compute_trajectory(x, frame_count, options)

    def transport(self, x: Tensor, options: SolveOptions = FORWARD) -> Tensor:
        x = super().transport(x, options)
        return x / self.interpolant.source_scale if options.reverse else x

    def transport_with_logdet(self, x: Tensor, options: SolveOptions = FORWARD) -> TransportResult:
        scale = self.interpolant.source_scale ** (-1 if options.reverse else 1)
        x, logdet, _ = super().transport_with_logdet(x if options.reverse else x * scale, options)
        return TransportResult(x * scale if options.reverse else x, logdet + x.shape[1] * math.log(scale))


def check_generator_options(options: SolveOptions) -> None:
    """Reject what no generator of a few steps can do."""
    if options.reverse:
        raise UnsupportedOperationError("A distilled model only runs forward. Reverse with its parent run.")
    if options.solver != "euler":
        raise UnsupportedOperationError(
            f"A distilled model was trained for its own steps. Remove solver={options.solver}."
        )


class DistilledFlow(RectifiedFlow):
    """A generator of exactly `steps` Euler steps. Its field was trained at no other times."""

    density_error = "A distilled model is not invertible, so it has no density. Score with its parent run."
    supports_any_step_count = False
    fixed_step_count: int

    def __init__(
        self, field: nn.Module, steps: Size, start: Fraction = 0.0, encoder: nn.Module | None = None
    ) -> None:
        super().__init__(field, Linear(), start=start, encoder=encoder)
        self.fixed_step_count = steps
        if steps == 1:
            self.capabilities |= {Capability.ONE_STEP}

    def get_training_times(self, fractions: Tensor) -> Tensor:
        count = self.fixed_step_count
        return super().get_training_times((fractions * count).floor().clamp(max=count - 1) / count)

    def check_options(self, options: SolveOptions) -> None:
        check_generator_options(options)
        if options.steps not in (None, self.fixed_step_count):
            raise UnsupportedOperationError(
                f"This model was distilled for steps={self.fixed_step_count}, got steps={options.steps}. "
                f"Remove the option, or distill its parent with steps={options.steps}."
            )


class KernelFlow(RectifiedFlow):
    """A rectified flow without a network: its velocity is a kernel average over `pairs` stored pairs."""

    field: Kernel
    density_error = "A kernel flow's velocity is not smooth, so it has no density. Train model=rf for one."
    export_error = "A kernel flow has no network to export. Distill it, and export the result."
    is_nonparametric = True

    def __init__(
        self,
        dim: int,
        interpolant: Interpolant,
        bandwidth: Positive = 1.0,
        neighbours: Size = 100,
        pairs: Count = 10_000,
        steps: Size = 100,
        conditions: int = 0,
    ) -> None:
        super().__init__(Kernel(dim, interpolant, bandwidth, neighbours, pairs, conditions), interpolant)
        self.fixed_step_count = steps
        message = "A kernel flow cannot be conditioned on numbers. Use model=rf or model=cnf."
        self.requirements = [*self.requirements, (Capability.NO_NUMERIC_CONDITIONS, message)]

    def get_velocity(self, reverse: bool) -> Velocity:
        return partial(self.field, cond=self.cond, reverse=reverse)

    def store_pairs(self, coupling: Coupling) -> None:
        batch = coupling.sample_batch(len(self.field.x0))
        self.field.load_state_dict({name: x for name, x in batch._asdict().items() if x is not None})

    def get_stored_data(self) -> tuple[Tensor, Tensor | None]:
        return self.field.x1, self.field.cond if self.field.cond.shape[1] else None
