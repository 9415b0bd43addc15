"""Generators of test data. Each simulator class generates rows of [theta, x], and has log p(theta | x)."""

import math

import numpy as np
import polars as pl
import torch
from torch.distributions import MultivariateNormal, Normal


class LinearGaussian:
    """theta ~ N(0, I), and x = A theta + noise."""

    names = ("a", "b", "c", "x1", "x2", "x3", "x4")
    dim = 3
    matrix = torch.tensor([[1.0, 0.5, 0], [2, 1.1, 0], [0, -1, 0.2], [5, 0, 0.1]], dtype=torch.float64)
    noise = 0.3

    def simulate(self, n):
        theta = torch.randn(n, 3).double()
        return torch.cat([theta, theta @ self.matrix.T + self.noise * torch.randn(n, 4)], dim=1)

    def log_posterior(self, rows):
        covariance = torch.linalg.inv(torch.eye(3) + self.matrix.T @ self.matrix / self.noise**2)
        mean = rows[:, 3:] @ self.matrix @ covariance / self.noise**2
        return MultivariateNormal(mean, covariance).log_prob(rows[:, :3])


class TwoModes:
    """theta ~ N(0, I), and x = (a^2, a + b) + noise, so x does not determine the sign of a."""

    names = ("a", "b", "x1", "x2")
    dim = 2
    noise = 0.2

    def simulate(self, n):
        a, b = torch.randn(2, n).double()
        return torch.stack([a, b, *(torch.stack([a**2, a + b]) + self.noise * torch.randn(2, n))], dim=1)

    def log_posterior(self, rows):
        a, b, x1, x2 = rows.T
        prior = Normal(0, 1)
        log_joint = prior.log_prob(a) + prior.log_prob(b)
        log_joint += Normal(a**2, self.noise).log_prob(x1) + Normal(a + b, self.noise).log_prob(x2)
        # The evidence integrates over b in closed form, and over a on a grid of spacing 0.01.
        grid = torch.linspace(-6, 6, 1201).double()[:, None]
        log_integrand = prior.log_prob(grid) + Normal(grid**2, self.noise).log_prob(x1)
        log_integrand += Normal(grid, math.hypot(1, self.noise)).log_prob(x2)
        return log_joint - log_integrand.logsumexp(0) - math.log(0.01)


def generate_mixed_table(row_count=600):
    """Return a table with a category, and numbers that are quantized, integer, bounded and constant."""
    rng = np.random.default_rng(0)
    codes = rng.choice(3, row_count, p=[0.2, 0.3, 0.5])
    columns = {
        "kind": np.array(["large", "medium", "small"])[codes],
        "size": (np.array([100, 30, 10])[codes] * rng.lognormal(0, 0.1, row_count)).round(1),
        "count": rng.poisson(1.5, row_count),
        "fraction": rng.random(row_count),
        "constant": 7,
    }
    return pl.DataFrame(columns)
