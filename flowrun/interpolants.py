"""Interpolants: paths from a source point x0 to a data point x1, with xt = alpha(t) x1 + beta(t) x0."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flowrun.core.capabilities import Capability, Requirements
from flowrun.core.errors import ConfigError
from flowrun.core.types import Positive

# These paths keep some of the data at t = 0, which only normal noise of the right scale masks.
NORMAL_SOURCE_REQUIREMENT = (
    Capability.NORMAL_SOURCE,
    "This interpolant requires the normal source. Use interpolant=linear.",
)
MAX_AVERAGED_RATIO = 100  # of alpha to beta; beyond it, the weights would lose their precision in float32


class Schedule(NamedTuple):
    """The coefficients alpha(t) and beta(t), and their time derivatives."""

    alpha: Tensor
    beta: Tensor
    alpha_rate: Tensor
    beta_rate: Tensor


def broadcast_rows(values: Tensor, x: Tensor) -> Tensor:
    """Reshape `values`, one for each row of `x`, so that they broadcast against `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 1))


class Interpolant:
    """The base class of interpolants. Subclasses define `schedule`."""

    end = 1.0  # the final time, below 1 if the derivative diverges at t = 1
    source_scale = 1.0  # beta(0), where that is far from 1
    data_scale: float | None = None  # the standard deviation of the data that preconditioning assumes
    requirements: Requirements = ()

    def schedule(self, t: Tensor) -> Schedule:
        """Return (alpha, beta, d alpha / dt, d beta / dt), each with the shape of `t`."""
        raise NotImplementedError

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return xt and its time derivative, for one time in `t` for each row."""
        alpha, beta, alpha_rate, beta_rate = self.schedule(broadcast_rows(t, x0))
        return alpha * x1 + beta * x0, alpha_rate * x1 + beta_rate * x0

    def average_pairs(self, x0: Tensor, x1: Tensor, t: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected pair given xt, if xt came from its own x1 or from one of the `references`.

        For normal x0 and independent draws of the data, this pair has the same xt and an unbiased velocity of
        lower variance (Xu et al. 2023).
        """
        alpha, beta, _, _ = self.schedule(t[:, None])
        ratio = alpha / beta
        ratio = ratio * (ratio < MAX_AVERAGED_RATIO)
        # Reference r implies the source point y - ratio * r. Its log-density has a term that is linear in r.
        y = torch.addcmul(x0, ratio, x1)
        coefficients = torch.cat([ratio * y, -0.5 * ratio * ratio], dim=1)
        logits = coefficients @ torch.cat([references, references.square().sum(1, keepdim=True)], dim=1).T
        own_logits = 0.5 * (y * y - x0 * x0).sum(1, keepdim=True)
        weights = torch.cat([own_logits, logits], dim=1).softmax(1)
        shift = torch.addmm((weights[:, :1] - 1) * x1, weights[:, 1:], references) * (ratio > 0)
        return x0 - ratio * shift, x1 + shift


class Linear(Interpolant):
    """The straight line at constant speed, the one path that reflow straightens."""

    def schedule(self, t: Tensor) -> Schedule:
        return Schedule(t, 1 - t, torch.ones_like(t), -torch.ones_like(t))

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        velocity = x1 - x0
        return torch.addcmul(x0, broadcast_rows(t, x0), velocity), velocity


class VP(Interpolant):
    """alpha = exp(-a (1 - t)^2 / 4 - b (1 - t) / 2) and beta = sqrt(1 - alpha^2), as in DDPM."""

    end = 1 - 1e-3
    requirements = (NORMAL_SOURCE_REQUIREMENT,)

    def __init__(self, a: Positive = 19.9, b: Positive = 0.1) -> None:
        if a / 4 + b / 2 < 3:
            raise ConfigError(
                "interpolant.a / 4 + interpolant.b / 2 must be at least 3 for the path to start at the "
                f"source, got a={a} and b={b}."
            )
        self.a = a
        self.b = b

    def schedule(self, t: Tensor) -> Schedule:
        log_alpha = -self.a * (1 - t).square() / 4 - self.b * (1 - t) / 2
        alpha = log_alpha.exp()
        beta = (-torch.expm1(2 * log_alpha)).sqrt()
        alpha_rate = alpha * (self.a * (1 - t) + self.b) / 2
        return Schedule(alpha, beta, alpha_rate, -alpha * alpha_rate / beta)


class SubVP(VP):
    """VP's alpha, with beta = 1 - alpha^2."""

    def schedule(self, t: Tensor) -> Schedule:
        alpha, beta, alpha_rate, _ = super().schedule(t)
        return Schedule(alpha, beta.square(), alpha_rate, -2 * alpha * alpha_rate)


class ConstantSpeedVP(Interpolant):
    """alpha = t and beta = sqrt(1 - t^2)."""

    end = 1 - 1e-3

    def schedule(self, t: Tensor) -> Schedule:
        beta = ((1 - t) * (1 + t)).sqrt()
        return Schedule(t, beta, torch.ones_like(t), -t / beta)


class VE(Interpolant):
    """alpha = 1 and beta = sigma_min sqrt(r^(2 (1 - t)) - 1), with r = sigma_max / sigma_min."""

    end = 1 - 1e-3
    requirements = (NORMAL_SOURCE_REQUIREMENT,)

    def __init__(
        self, sigma_min: Positive = 0.01, sigma_max: Positive = 50.0, data_scale: Positive | None = None
    ) -> None:
        minimum = 2.0 * max(1, sigma_min)
        if sigma_max < minimum:
            raise ConfigError(
                f"interpolant.sigma_max must be at least 2 * max(1, sigma_min) = {minimum}, got {sigma_max}."
            )
        self.sigma_min = sigma_min
        self.data_scale = data_scale
        self.log_ratio = math.log(sigma_max / sigma_min)
        self.source_scale = math.sqrt(sigma_max**2 - sigma_min**2)

    def schedule(self, t: Tensor) -> Schedule:
        beta = self.sigma_min * torch.expm1(2 * self.log_ratio * (1 - t)).sqrt()
        beta_rate = -self.log_ratio * (beta + self.sigma_min**2 / beta)
        return Schedule(torch.ones_like(t), beta, torch.zeros_like(t), beta_rate)
