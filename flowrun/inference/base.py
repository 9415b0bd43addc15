"""What trained flows of tables and of images share: batched solves between standardized points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from flowrun.core import distributed
from flowrun.core.errors import ConfigError, UnsupportedOperationError
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Config, Count, FixedStepSolver, NonNegative, Seed, Size, UnitInterval
from flowrun.core.validation import convert_option
from flowrun.data.distributions import Distribution
from flowrun.data.transforms import Transform
from flowrun.models.flows.base import FORWARD, REVERSE, Flow, SolveOptions

MAX_RESULT_VALUES = 10**9
MAX_BATCH_SIZE = 4096


@dataclass(frozen=True)
class RunTraits:
    """What a trained flow needs to know about the run that it comes from."""

    data_config: Config = field(default_factory=dict)  # the options that later inputs inherit
    supports_guidance: bool = False  # whether training dropped labels, so that the unconditional field exists
    filters_copies: bool = False  # whether the flow stores training rows, which outputs must not reproduce
    frame_backend: str | None = None


class TrainedFlow:
    """A `flow` with its `transform` and its standardized `source`. Subclasses work in the user's units."""

    def __init__(
        self,
        flow: Flow,
        transform: Transform,
        source: Distribution,
        device: torch.device,
        traits: RunTraits | None = None,
    ) -> None:
        self.flow = flow.to(device).eval().requires_grad_(False)
        self.transform = transform
        self.source = source
        self.device = device
        self.traits = traits or RunTraits()
        batch_values = 2**18 if device.type == "cpu" else 2**21
        self.batch_size = min(MAX_BATCH_SIZE, max(1, batch_values // transform.dim))

    @property
    def density_error(self) -> str | None:
        """Why the flow has no density, or None if it has one."""
        if not self.source.has_density:
            return (
                "This flow's source has no known density, so the flow has none. It can sample and transport."
            )
        return self.flow.density_error

    def check_density(self) -> None:
        if self.density_error:
            raise UnsupportedOperationError(self.density_error)

    def check_guidance(self, guidance: float) -> None:
        if convert_option(guidance, NonNegative, "guidance") and not self.traits.supports_guidance:
            raise UnsupportedOperationError(
                "Guidance requires a first flow that was trained with data.labels=true. "
                "Its children have pairs.guidance built in."
            )

    def create_solve_options(
        self, reverse: bool = False, steps: int | None = None, solver: FixedStepSolver = "euler"
    ) -> SolveOptions:
        """Return validated options for `steps` evaluations by `solver`, or for the flow's own solve."""
        options = SolveOptions(
            bool(reverse),
            convert_option(steps, Size | None, "steps"),
            solver=convert_option(solver, FixedStepSolver, "solver"),
        )
        if solver != "euler" and not (steps or self.flow.fixed_step_count):
            raise ConfigError(f"solver={solver} requires a number of network evaluations, such as steps=10.")
        self.flow.check_options(options)
        return options

    def validate_sample_request(
        self, n: int, seed: int | None, values_per_sample: int
    ) -> tuple[int, int | None]:
        """Return `n` and `seed` as plain numbers, after checking that the result fits in memory."""
        n = convert_option(n, Count, "n")
        if n * values_per_sample > MAX_RESULT_VALUES:
            raise ConfigError(
                f"n={n} gives more than {MAX_RESULT_VALUES:,} values. "
                "Draw several samples with different seeds."
            )
        return n, convert_option(seed, Seed | None, "seed")

    def transport_standardized(
        self, z: Tensor, options: SolveOptions = FORWARD, cond: Tensor | None = None, guidance: float = 0.0
    ) -> Tensor:
        """Transport standardized points `z` of shape (n, dim)."""
        self.flow.check_options(options)
        self.check_guidance(guidance)
        return self.map_batches(lambda flow, x: flow.transport(x, options), z, z.shape[1:], cond, guidance)

    def compute_standardized_log_prob(
        self, z: Tensor, cond: Tensor | None = None, options: SolveOptions = REVERSE
    ) -> Tensor:
        """Return the log-density of standardized points `z` in nats."""
        self.check_density()

        def compute_log_prob(flow: Flow, x: Tensor) -> Tensor:
            x0, logdet, _ = flow.transport_with_logdet(x, options)
            return self.source.log_prob(x0) + logdet

        return self.map_batches(compute_log_prob, z, (), cond)

    def edit_latent(
        self,
        z: Tensor,
        cond: Tensor | None,
        strength: float,
        seed: int | None,
        options: SolveOptions,
        start: int = 0,
    ) -> Tensor:
        """Solve back to x0, then forward from a * x0, with a = 1 - strength (Liu et al. 2022, Fig. 12).

        With a `seed`, noise of scale sqrt(1 - a^2) is added. `start` is the first row's index in its file.
        """
        scale = 1 - convert_option(strength, UnitInterval, "strength")
        if not self.source.is_standard_normal:
            raise UnsupportedOperationError("Editing shrinks the latent, so it requires the normal source.")
        x0 = scale * self.transport_standardized(z, replace(options, reverse=True), cond)
        if seed is not None and len(z):
            noise = sample_row_noise(convert_option(seed, Seed, "seed"), "edit", start, *x0.shape)
            x0 = x0 + math.sqrt(1 - scale**2) * noise.to(x0)
        return self.transport_standardized(x0, replace(options, reverse=False), cond)

    def map_batches(
        self,
        function: Callable[[Flow, Tensor], Tensor],
        z: Tensor,
        result_shape: tuple[int, ...],
        cond: Tensor | None = None,
        guidance: float = 0.0,
    ) -> Tensor:
        """Apply `function(flow, batch)` to the finite rows of `z`. The result of any other row is NaN."""

        def solve_rows(indices: Tensor) -> Tensor:
            batch_cond = None if cond is None else cond[indices.to(cond.device)].to(self.device)
            return function(self.flow.with_condition(batch_cond, guidance), z[indices].to(self.device))

        result = z.new_full((len(z), *result_shape), math.nan)
        is_finite = z.isfinite().all(1)
        if cond is not None and cond.is_floating_point():
            is_finite &= cond[: len(z)].isfinite().all(1)
        finite_indices = is_finite.nonzero()[:, 0]
        if len(finite_indices):
            with torch.set_grad_enabled(z.requires_grad):
                for indices in finite_indices.split(self.batch_size * distributed.get_world_size()):
                    result[indices] = distributed.map_sharded(solve_rows, indices).to(result)
        return result

    def save_preview(self, path: Path) -> None:
        """Save samples that show the progress of training, if this kind of data has such a view."""


def sample_row_noise(seed: int, stream: str, start: int, row_count: int, dim: int) -> Tensor:
    """Return rows `start` to `start + row_count` of normal noise that depends only on `seed` and `stream`."""
    block_size = max(1, min(MAX_BATCH_SIZE, 2**16 // dim))
    blocks = []
    for index in range(start // block_size, (start + row_count - 1) // block_size + 1):
        with use_random_stream(seed, stream, index):
            blocks.append(torch.randn(block_size, dim))
    return torch.cat(blocks)[start % block_size :][:row_count]
