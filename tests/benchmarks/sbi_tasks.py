"""Four tasks of the SBI benchmark (Lueckmann et al. 2021). Each simulator maps parameters to observations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torchdiffeq
from torch.distributions import Distribution, Independent, LogNormal, Uniform


class Task(NamedTuple):
    prior: Distribution
    simulator: Callable

    def simulate(self, row_count):
        theta = self.prior.sample((row_count,)).double()
        return theta, self.simulator(theta)


def create_uniform_prior(dim, limit):
    return Independent(Uniform(-limit * torch.ones(dim), limit * torch.ones(dim), validate_args=False), 1)


def simulate_two_moons(theta):
    angle = math.pi * (torch.rand(len(theta)) - 0.5)
    radius = 0.1 + 0.01 * torch.randn(len(theta))
    a, b = theta.T / math.sqrt(2)
    return torch.stack([radius * angle.cos() + 0.25 - (a + b).abs(), radius * angle.sin() + b - a], dim=1)


def simulate_gaussian_mixture(theta):
    return theta + torch.where(torch.rand(len(theta), 1) < 0.5, 1.0, 0.1) * torch.randn_like(theta)


def simulate_slcp(theta):
    """Return four draws of a 2-D Gaussian, whose mean, scales and correlation depend on `theta`."""
    correlation = theta[:, 4:].tanh()
    first, second = torch.randn(2, len(theta), 4)
    noise = torch.stack([first, correlation * first + (1 - correlation**2).sqrt() * second], dim=2)
    return (theta[:, None, :2] + theta[:, None, 2:4] ** 2 * noise).flatten(1)


def simulate_lotka_volterra(theta):
    """Return ten noisy counts of the prey and then of the predators, 2.1 days apart."""
    alpha, beta, gamma, delta = theta.T

    def compute_growth_rates(time, log_counts):
        return torch.stack([alpha - beta * log_counts[1].exp(), delta * log_counts[0].exp() - gamma])

    initial = theta.new_tensor([[30.0], [1.0]]).log().expand(2, len(theta))
    times = 2.1 * torch.arange(10.0).double()
    log_counts = torchdiffeq.odeint(
        compute_growth_rates, initial, times, method="rk4", options={"step_size": 0.02}
    )
    log_counts = log_counts.permute(2, 1, 0).flatten(1).clamp(math.log(1e-10), math.log(1e4))
    return (log_counts + 0.1 * torch.randn_like(log_counts)).exp()


TASKS = {
    "two_moons": Task(create_uniform_prior(2, 1), simulate_two_moons),
    "gaussian_mixture": Task(create_uniform_prior(2, 10), simulate_gaussian_mixture),
    "slcp": Task(create_uniform_prior(5, 3), simulate_slcp),
    "lotka_volterra": Task(
        Independent(LogNormal(torch.tensor([-0.125, -3, -0.125, -3]), 0.5, validate_args=False), 1),
        simulate_lotka_volterra,
    ),
}
