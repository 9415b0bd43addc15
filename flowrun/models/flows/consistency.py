"""A consistency model (Song et al. 2023), which maps any point of a trajectory to its end."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from flowrun.core.capabilities import Capability
from flowrun.core.errors import UnsupportedOperationError
from flowrun.core.types import Fraction
from flowrun.interpolants import Linear
from flowrun.models.flows.base import FORWARD, SolveOptions
from flowrun.models.flows.rectified import RectifiedFlow, check_generator_options
from flowrun.models.solvers.fixed_step import interpolate_frames

# No frequency is near a sum or difference of a few others, so the sinusoids are nearly independent.
NOISE_FREQUENCIES = [12 * 2.7**index for index in range(6)]


def derive_noise(x0: Tensor) -> Tensor:
    """Return nearly normal noise that is uncorrelated with every slowly varying function of the normal `x0`.

    The second step requires new noise. Deriving it keeps a sample a function of `x0`, which can be exported.
    """
    sinusoids = torch.stack([(frequency * x0).sin() for frequency in NOISE_FREQUENCIES])
    return sinusoids.sum(0) * math.sqrt(2 / len(sinusoids))


class ConsistencyFlow(RectifiedFlow):
    """A generator of one step or two. The end of the trajectory through (x, t) is x + (1 - t) field(x, t).

    The second step starts from the first one's result, mixed with new noise as at `second_time`. That is None
    if the source is not normal.
    """

    capabilities = frozenset({Capability.CONSISTENCY})
    density_error = "A consistency model is not invertible, so it has no density. Score with its parent run."
    supports_any_step_count = False
    fixed_step_count: int

    def __init__(
        self,
        field: nn.Module,
        steps: Literal[1, 2],
        second_time: Fraction | None,
        start: Fraction = 0.0,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__(field, Linear(), start=start, encoder=encoder)
        self.fixed_step_count = steps
        self.second_time = second_time
        self.check_options(SolveOptions(steps=steps))

    def predict_end(self, x: Tensor, t: Tensor) -> Tensor:
        return x + (1 - t[:, None]) * self.evaluate_field(x, t)

    def compute_trajectory(self, x: Tensor, frame_count: int, options: SolveOptions = FORWARD) -> Tensor:
        end = self.predict_end(x, x.new_full((), self.start).expand(x.shape[0]))
        if (options.steps or self.fixed_step_count) == 2:
            assert self.second_time is not None
            t = x.new_full((), self.second_time).expand(x.shape[0])
            end = self.predict_end(derive_noise(x).lerp(end, self.second_time), t)
        return interpolate_frames(x, iter([(1.0, end)]), frame_count)

    def check_options(self, options: SolveOptions) -> None:
        check_generator_options(options)
        if options.steps == 2 and self.second_time is None:
            raise UnsupportedOperationError(
                "A second consistency step requires the normal source. Pass steps=1."
            )
        if options.steps not in (None, 1, 2):
            raise UnsupportedOperationError(
                f"A consistency model takes steps=1 or steps=2, got steps={options.steps}. "
                "For more, sample its parent."
            )
