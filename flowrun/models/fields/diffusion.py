"""The noise predictor of a diffusion model, as a velocity field."""

from typing import Any

import torch
from torch import Tensor, nn

from flowrun.core.errors import import_optional
from flowrun.core.precision import Precision, mixed_precision
from flowrun.core.types import Fraction, Size
from flowrun.data.images.transform import images_to_rows, rows_to_images
from flowrun.models.fields.convolution import accelerate_convolutions


class NoisePredictor(nn.Module):
    """v = (x - noise(x / rho, step)) / t, where rho^2 = t^2 + (1 - t)^2.

    x / rho is the diffusion's state at the step whose noise-to-signal ratio is (1 - t) / t. Near t = 0 the
    division amplifies the network's error, so a teacher predicts a mid-gray image there. A student must
    learn that interval, so `lift` shifts its time away from 0 instead.
    """

    log_ratios: Tensor  # log(noise / signal) at each step of the diffusion

    def __init__(
        self,
        shape: tuple[int, ...],
        network: dict[str, Any],
        steps: Size,
        lift: Fraction = 0.0,
        precision: Precision = "auto",
    ) -> None:
        super().__init__()
        self.network = import_optional("diffusers", "teachers").UNet2DModel.from_config(network)
        accelerate_convolutions(self.network)
        self.shape = shape
        self.lift = lift
        self.precision = precision
        self.register_buffer("log_ratios", torch.zeros(steps))

    def compute_diffusion_step(self, t: Tensor) -> Tensor:
        """Return the fractional step of the diffusion that corresponds to each flow time in `t`."""
        log_ratio = (-t.logit()).clamp(self.log_ratios[0], self.log_ratios[-1])
        upper = torch.searchsorted(self.log_ratios, log_ratio.contiguous()).clamp(min=1)
        return upper - (self.log_ratios[upper] - log_ratio) / self.log_ratios.diff()[upper - 1]

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        t = (t + self.lift * (1 - t) ** 4)[:, None]
        with mixed_precision(x.device, self.precision == "auto"):
            images = rows_to_images(x / torch.hypot(t, 1 - t), self.shape)
            noise = self.network(images, self.compute_diffusion_step(t[:, 0])).sample[:, : self.shape[0]]
        min_time = (-self.log_ratios[-1]).sigmoid().clamp(min=0.01)
        velocity = (x - images_to_rows(noise).to(x.dtype)) / t.clamp(min=min_time)
        if self.lift:
            return velocity
        network_weight = (t / min_time - 1).clamp(0, 1)
        return torch.lerp(-x / (1 - t).clamp(min=1e-3), velocity, network_weight)
