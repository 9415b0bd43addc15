"""The four test energies of Rezende & Mohamed (2015)."""

import math

import torch
from torch import Tensor

from flowrun.data.distributions import Energy


def compute_log_kernel(x: Tensor, deviation: float) -> Tensor:
    """Return the unnormalized log-density of a zero-mean Gaussian at `x`."""
    return -0.5 * (x / deviation).square()


class U1(Energy):
    """A ring of radius 2, with modes at its left and right."""

    log_z = 1.877502  # by quadrature

    def energy(self, x: Tensor) -> Tensor:
        sides = torch.logaddexp(compute_log_kernel(x[:, 0] - 2, 0.6), compute_log_kernel(x[:, 0] + 2, 0.6))
        return -compute_log_kernel(x.norm(dim=1) - 2, 0.4) - sides


class Waves(Energy):
    """Gaussian ridges that follow sin(pi x / 2), each lowered by its own offset.

    The paper's ridges are unbounded, so their mass is infinite and the loss has no minimum.
    These decay beyond |x| = 4, the edge of the paper's plots.
    """

    deviations: tuple[float, ...]

    def __init__(self) -> None:
        length = 8 + 0.5 * math.sqrt(2 * math.pi)
        self.log_z = math.log(sum(self.deviations) * math.sqrt(2 * math.pi) * length)

    def compute_offsets(self, position: Tensor) -> tuple[Tensor | float, ...]:
        raise NotImplementedError

    def energy(self, x: Tensor) -> Tensor:
        position = x[:, 0]
        height = x[:, 1] - torch.sin(math.pi / 2 * x[:, 0])
        ridges = zip(self.compute_offsets(position), self.deviations, strict=True)
        log_ridges = torch.stack(
            [compute_log_kernel(height + offset, deviation) for offset, deviation in ridges]
        )
        return -log_ridges.logsumexp(0) - compute_log_kernel((position.abs() - 4).relu(), 0.5)


class U2(Waves):
    """One wave."""

    deviations = (0.4,)

    def compute_offsets(self, position: Tensor) -> tuple[Tensor | float, ...]:
        return (0.0,)


class U3(Waves):
    """A wave that splits and joins again."""

    deviations = (0.35, 0.35)

    def compute_offsets(self, position: Tensor) -> tuple[Tensor | float, ...]:
        return 0.0, 3 * compute_log_kernel(position - 1, 0.6).exp()


class U4(Waves):
    """A wave that forks."""

    deviations = (0.4, 0.35)

    def compute_offsets(self, position: Tensor) -> tuple[Tensor | float, ...]:
        return 0.0, 3 * torch.sigmoid((position - 1) / 0.3)
