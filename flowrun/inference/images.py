"""A trained flow of images."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowrun.core import distributed
from flowrun.core.devices import count_parameters
from flowrun.core.errors import ConfigError, format_choices, suggest_choice
from flowrun.core.precision import full_precision
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import FixedStepSolver
from flowrun.data.distributions import Distribution
from flowrun.data.images.transform import ImageTransform, compute_bits_per_dim, rows_to_uint8
from flowrun.data.images.writer import save_grid
from flowrun.inference.base import RunTraits, TrainedFlow
from flowrun.models.flows.base import REVERSE, Flow, SolveOptions
from flowrun.models.flows.ode import ODEFlow

SAMPLE_BLOCK_SIZE = 16  # samples that share a random stream, so that a sample does not depend on `n`
PREVIEW_STEPS = 20
Label = str | int | None


class TrainedImageFlow(TrainedFlow):
    """Images have shape (n, channels, height, width), with values in [0, 1] or as uint8.

    Results are not clipped to that range. `log_prob` uses Hutchinson's estimate of the trace. `label` is a
    name or an index in `classes`, for a flow that was trained with labels.
    """

    flow: ODEFlow
    transform: ImageTransform

    def __init__(
        self,
        flow: Flow,
        transform: ImageTransform,
        source: Distribution,
        device: torch.device,
        traits: RunTraits | None = None,
    ) -> None:
        super().__init__(flow, transform, source, device, traits)
        self.source_transform = transform.get_latent_transform() if source.is_standard_normal else transform
        self.classes = transform.classes
        self.density_batch_size = max(1, self.batch_size // 4)  # the trace keeps the activations

    def sample(
        self,
        n: int,
        seed: int | None = None,
        steps: int | None = None,
        label: Label = None,
        guidance: float = 0.0,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Draw `n` images. Without a `seed`, torch's global generator is used."""
        n, seed = self.validate_sample_request(n, seed, self.transform.dim)
        x0, cond = self.sample_source(n, seed, label)
        return self.transform.decode(
            self.transport_standardized(x0, self.create_solve_options(False, steps, solver), cond, guidance)
        )

    def log_prob(self, x: Any, label: Label = None) -> Tensor:
        """Return an estimate of the log-density of each image in `x`, in nats."""
        z = self.transform.encode(self.transform.convert_input(x))
        return (
            self.compute_standardized_log_prob(z, self.encode_label(label, len(z))) - self.transform.log_scale
        )

    def transport(
        self,
        x: Any,
        reverse: bool = False,
        steps: int | None = None,
        label: Label = None,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Decode the latents `x`, or encode the images `x` if `reverse`."""
        start, end = self.get_endpoint_transforms(reverse)
        z = start.encode(start.convert_input(x))
        options = self.create_solve_options(reverse, steps, solver)
        return end.decode(self.transport_standardized(z, options, self.encode_label(label, len(z))))

    def edit(
        self,
        x: Any,
        strength: float = 0.05,
        seed: int | None = None,
        steps: int | None = None,
        label: Label = None,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Move the images `x` towards the data, by shrinking their latents by the fraction `strength`."""
        z = self.transform.encode(self.transform.convert_input(x))
        return self.transform.decode(
            self.edit_latent(
                z,
                self.encode_label(label, len(z)),
                strength,
                seed,
                self.create_solve_options(True, steps, solver),
            )
        )

    def interpolate(
        self,
        z: Any,
        frames: int,
        steps: int | None = None,
        label: Label = None,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Decode sqrt(1 - a) z_i + sqrt(a) z_(i+1) for `frames` values of a, for each pair in `z`."""
        z = self.source_transform.convert_input(z)
        a = torch.linspace(0, 1, frames).view(-1, 1, 1, 1)
        latents = (1 - a).sqrt().to(z) * z[:-1, None] + a.sqrt().to(z) * z[1:, None]
        return self.transport(latents.flatten(0, 1), steps=steps, label=label, solver=solver)

    def get_endpoint_transforms(self, reverse: bool) -> tuple[ImageTransform, ImageTransform]:
        """Return the transforms of the input and of the output of a transport."""
        return (self.transform, self.source_transform) if reverse else (self.source_transform, self.transform)

    def encode_label(self, label: Label, n: int) -> Tensor | None:
        """Return `cond` for `n` images of the class `label`: its index, or None."""
        trained_classes = [
            name for name, count in zip(self.classes, self.transform.class_counts, strict=True) if count
        ]
        if label is None:
            if self.classes and not self.traits.supports_guidance:
                raise ConfigError(f"This flow requires a label=. {format_choices(trained_classes)}")
            return None
        if not self.classes:
            raise ConfigError("This flow has no classes. Remove label=, or train with data.labels=true.")
        indices = {str(index): index for index in range(len(self.classes))}
        indices |= {name: index for index, name in enumerate(self.classes)}
        key = str(label.item() if hasattr(label, "item") else label)
        if key not in indices or self.classes[indices[key]] not in trained_classes:
            raise ConfigError(
                f"This flow was not trained on a class '{key}'. {suggest_choice(key, trained_classes)}"
            )
        return torch.full((n,), indices[key])

    def sample_source(
        self, n: int, seed: int | None, label: Label = None, start: int = 0
    ) -> tuple[Tensor, Tensor | None]:
        """Return source points `start` to `start + n` of `seed`, and their classes.

        Without a `label`, the classes have the frequencies of the training data.
        """
        points = []
        uniforms = []
        for block in range(start // SAMPLE_BLOCK_SIZE, (start + n - 1) // SAMPLE_BLOCK_SIZE + 1):
            with use_random_stream(seed, "sample", block):
                points.append(self.source.sample(SAMPLE_BLOCK_SIZE))
                uniforms.append(torch.rand(SAMPLE_BLOCK_SIZE))
        rows = slice(start % SAMPLE_BLOCK_SIZE, start % SAMPLE_BLOCK_SIZE + n)
        cond = (
            self.transform.sample_classes(torch.cat(uniforms)[rows])
            if label is None
            else self.encode_label(label, n)
        )
        return torch.cat(points)[rows], cond

    def iter_samples(
        self, n: int, seed: int, options: SolveOptions, label: Label = None, guidance: float = 0.0
    ) -> Iterator[Tensor]:
        """Yield the images of `sample` in batches, as standardized rows."""
        batch_size = self.batch_size * distributed.get_world_size()
        for start in range(0, n, batch_size):
            x0, cond = self.sample_source(min(batch_size, n - start), seed, label, start)
            yield self.transport_standardized(x0, options, cond, guidance)

    def compute_trajectories(
        self, z: Tensor, frame_count: int, options: SolveOptions, cond: Tensor | None = None
    ) -> Tensor:
        """Return `frame_count` evenly timed points for each row of `z`, with shape (n, frame_count, dim)."""

        def solve(flow: Flow, x: Tensor) -> Tensor:
            return flow.compute_trajectory(x, frame_count - 1, options).swapaxes(0, 1)

        return self.map_batches(solve, z, (frame_count, z.shape[1]), cond)

    def compute_standardized_log_prob(
        self, z: Tensor, cond: Tensor | None = None, options: SolveOptions = REVERSE
    ) -> Tensor:
        with full_precision():
            return super().compute_standardized_log_prob(z, cond, replace(options, estimate_trace=True))

    def estimate_bits_per_dim(self, z: Tensor, cond: Tensor | None) -> Tensor:
        """Return an estimate of an upper bound on the bits per value of the standardized 8-bit images `z`."""
        with use_random_stream(0, "dequantisation"):
            dequantized = z + (torch.rand(z.shape[1]) - 0.5) / 127.5
        return compute_bits_per_dim(self.compute_standardized_log_prob(dequantized, cond), self.transform.dim)

    @property
    def preview_count(self) -> int:
        """The number of images in a preview, which is smaller where they are slow to generate."""
        return (
            64 if self.device.type != "cpu" or count_parameters(self.flow) * self.transform.dim < 4e10 else 9
        )

    @property
    def preview_steps(self) -> int:
        return self.flow.fixed_step_count or PREVIEW_STEPS

    def save_preview(self, path: Path) -> None:
        """Save a grid of samples from a fixed seed."""
        rows = torch.cat(
            list(self.iter_samples(self.preview_count, 0, SolveOptions(steps=self.preview_steps)))
        )
        save_grid(path, rows_to_uint8(rows, self.transform.shape))
