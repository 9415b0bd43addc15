"""The standard normal distribution function and its inverse in float64, also in exported graphs."""

import math

import torch
from torch import Tensor


def compute_normal_cdf(z: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # ONNX Runtime has erf only in float32
        return (1 + torch.erf(z.float() / math.sqrt(2)).double()) / 2
    return torch.special.ndtr(z.double())


def compute_normal_quantile(probabilities: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return torch.special.ndtri(probabilities)
    # ONNX has no such operator. Newton's method refines formula 26.2.23 of Abramowitz and Stegun.
    t = (-2 * torch.minimum(probabilities, 1 - probabilities).log()).sqrt()
    tail = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    z = tail.where(probabilities > 0.5, -tail)
    correction = (compute_normal_cdf(z) - probabilities) * math.sqrt(2 * math.pi) * (z.square() / 2).exp()
    return z - correction.clamp(-5e-4, 5e-4)  # the formula's largest error
