"""Synthetic test distributions, most of them two-dimensional."""

import math

import numpy as np
import torch
from torch import Tensor

from flowrun.core.errors import ConfigError
from flowrun.core.types import Positive, Size
from flowrun.data.distributions import Distribution


def get_unit_vectors(angle: Tensor) -> Tensor:
    return torch.stack([angle.cos(), angle.sin()], dim=-1)


def compute_mixture_log_prob(x: Tensor, means: Tensor, deviations: Tensor, weights: Tensor) -> Tensor:
    """Return log sum_k weight_k N(x; mean_k, deviation_k^2 I) for each row of `x`."""
    means = means.to(x)
    variances = deviations.to(x).square()
    log_peaks = weights.to(x).log() - 0.5 * x.shape[1] * (2 * math.pi * variances).log()
    return torch.cat(
        [
            (log_peaks - 0.5 * (rows[:, None] - means).square().sum(2) / variances).logsumexp(1)
            for rows in x.split(4096)
        ]
    )


class Moons(Distribution):
    """The half circles (cos a, sin a) and (1 - cos a, 0.5 - sin a), plus Gaussian noise."""

    def __init__(self, noise: Positive = 0.1) -> None:
        if noise < 0.005:
            raise ConfigError(f"data.noise must be at least 0.005 for the moons' exact density, got {noise}.")
        self.noise = noise
        self.shift = torch.tensor([1.0, 0.5])
        # The density integrates a Gaussian along each arc: Gauss-Legendre makes that a finite mixture.
        nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(16 + math.ceil(8 / noise)))
        arc = get_unit_vectors((nodes + 1) * math.pi / 2)
        self.means = torch.cat([arc, self.shift - arc])
        self.weights = weights.repeat(2) / 4

    def sample(self, n: int) -> Tensor:
        arc = get_unit_vectors(math.pi * torch.rand(n))
        return torch.where(torch.rand(n, 1) < 0.5, arc, self.shift - arc) + self.noise * torch.randn(n, 2)

    def log_prob(self, x: Tensor) -> Tensor:
        return compute_mixture_log_prob(x, self.means, torch.tensor(float(self.noise)), self.weights)


class Circles(Distribution):
    """Equally likely circles of radius 1 and 0.5, plus Gaussian noise."""

    def __init__(self, noise: Positive = 0.06) -> None:
        self.noise = noise
        self.radii = torch.tensor([1.0, 0.5])

    def sample(self, n: int) -> Tensor:
        radius = self.radii[torch.randint(2, (n, 1))]
        return radius * get_unit_vectors(2 * math.pi * torch.rand(n)) + self.noise * torch.randn(n, 2)

    def log_prob(self, x: Tensor) -> Tensor:
        """A circle of radius R gives exp(-(r^2 + R^2) / 2s^2) I0(rR / s^2) / (2 pi s^2) at distance r."""
        r = x.norm(dim=1, keepdim=True)
        radii = self.radii.to(x)
        variance = self.noise**2
        rings = torch.special.i0e(r * radii / variance).log() - (r - radii).square() / (2 * variance)
        return rings.logsumexp(1) - math.log(4 * math.pi * variance)


class Gaussians(Distribution):
    """A mixture of isotropic Gaussians. Without `means`, there are `modes` of them on a ring of `radius`."""

    def __init__(
        self,
        means: list[list[float]] | None = None,
        deviations: Positive | list[Positive] = 0.5,
        weights: list[Positive] | None = None,
        modes: Size = 8,
        radius: float = 4.0,
        standardise: bool = True,
    ) -> None:
        self.standardise = standardise
        if means is None:
            self.means = radius * get_unit_vectors(2 * math.pi * torch.arange(modes) / modes)
        elif len({len(mean) for mean in means}) == 1 and means[0]:
            self.means = torch.tensor(means, dtype=torch.float32)
        else:
            raise ConfigError(f"means must be points of equal dimension, such as [[0,1],[2,3]], got {means}.")
        count, self.dim = self.means.shape
        deviations = deviations if isinstance(deviations, list) else [deviations] * count
        weights = [1.0] * count if weights is None else weights
        if not len(deviations) == len(weights) == count:
            raise ConfigError(
                f"There are {count} means, {len(deviations)} deviations and {len(weights)} weights. "
                "Give one of each for every mode."
            )
        self.deviations = torch.tensor(deviations, dtype=torch.float32)
        self.weights = torch.tensor(weights) / sum(weights)

    def sample(self, n: int) -> Tensor:
        mode = torch.multinomial(self.weights, n, replacement=True)
        return self.means[mode] + self.deviations[mode, None] * torch.randn(n, self.dim)

    def log_prob(self, x: Tensor) -> Tensor:
        return compute_mixture_log_prob(x, self.means, self.deviations, self.weights)


class Pinwheel(Distribution):
    """Gaussian blades, rotated by an angle that grows with the radius (Grathwohl et al. 2019)."""

    def __init__(self, blades: Size = 5) -> None:
        self.blades = blades

    def sample(self, n: int) -> Tensor:
        radial = 1 + 0.3 * torch.randn(n)
        tangential = 0.1 * torch.randn(n)
        angle = 2 * math.pi * torch.randint(self.blades, (n,)) / self.blades + 0.25 * radial.exp()
        return 2 * torch.view_as_real(torch.complex(radial, tangential) * (-1j * angle).exp())


class Spirals(Distribution):
    """Two interleaved spirals of one and a half turns (Grathwohl et al. 2019)."""

    def __init__(self, noise: Positive = 0.1) -> None:
        self.noise = noise

    def sample(self, n: int) -> Tensor:
        angle = 3 * math.pi * torch.rand(n).sqrt()
        arm = (angle[:, None] * get_unit_vectors(math.pi - angle) + 0.5 * torch.rand(n, 2)) / 3
        return torch.where(torch.rand(n, 1) < 0.5, arm, -arm) + self.noise * torch.randn(n, 2)


class Checkerboard(Distribution):
    """Uniform on the eight dark squares of a four-by-four board over [-4, 4]^2."""

    def sample(self, n: int) -> Tensor:
        column = torch.randint(4, (n,))
        row = 2 * torch.randint(2, (n,)) + column % 2
        return 2 * (torch.stack([column, row], dim=1) + torch.rand(n, 2)) - 4
