"""The coupling interface, and the couplings that draw the source and the data separately."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.core.devices import move_to_device
from flowrun.data.distributions import Distribution

VALIDATION_ROWS = 2048
VALIDATION_VALUES = 2**15  # a regression loss is noisy and cheap, so it is validated on many pairs


class Batch(NamedTuple):
    """Standardized source points `x0` and data points `x1`. An endpoint that is not needed is None."""

    x0: Tensor | None
    x1: Tensor | None
    cond: Tensor | None = None  # the conditions of x1

    @property
    def size(self) -> int:
        return next(len(x) for x in self if x is not None)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(None if x is None else move_to_device(x, device) for x in self))

    def split(self, size: int) -> Iterator["Batch"]:
        for start in range(0, self.size, size):
            yield Batch(*(None if x is None else x[start : start + size] for x in self))


class Coupling(Protocol):
    row_count: int | None  # the number of training rows that can be overfitted; None if unlimited
    capabilities: frozenset[Capability]

    def sample_batch(self, n: int) -> Batch:
        """Draw a training batch of `n` rows."""

    def get_validation_batch(self) -> Batch:
        """Return a batch that training never sees."""


def count_validation_pairs(dim: int) -> int:
    return max(VALIDATION_ROWS, VALIDATION_VALUES // dim) if dim < 192 else 256


class OneSided:
    """Only the distribution that the objective starts from: the data if `reverse`, else the source."""

    capabilities = frozenset[Capability]()

    def __init__(self, source: Distribution, data: Distribution, reverse: bool) -> None:
        self.distribution = data if reverse else source
        self.reverse = reverse
        self.row_count = self.distribution.count_rows("train")

    def create_batch(self, x: Tensor, cond: Tensor | None) -> Batch:
        return Batch(None, x, cond) if self.reverse else Batch(x, None)

    def sample_batch(self, n: int) -> Batch:
        return self.create_batch(*self.distribution.sample_batch(n))

    def get_validation_batch(self) -> Batch:
        return self.create_batch(*self.distribution.get_batch("validation", VALIDATION_ROWS))


class Independent:
    """New, independent draws of the source and the data at every step."""

    capabilities = frozenset({Capability.PAIRS, Capability.RESAMPLED_PAIRS, Capability.INDEPENDENT_PAIRS})
    requirements = (
        (Capability.DATA_SAMPLES, "This data is an energy and has no samples to pair. Use model=cnf."),
    )

    def __init__(self, source: Distribution, data: Distribution) -> None:
        self.source = source
        self.data = data
        row_counts = (source.count_rows("train"), data.count_rows("train"))
        self.row_count = min(filter(None, row_counts), default=None)

    def pair_points(self, x0: Tensor, x1: Tensor, cond: Tensor | None = None) -> Batch:
        return Batch(x0, x1, cond)

    def sample_batch(self, n: int) -> Batch:
        x1, cond = self.data.sample_batch(n)
        x0 = torch.randn_like(x1) if self.source.is_standard_normal else self.source.sample_batch(n)[0]
        return self.pair_points(x0, x1, cond)

    def get_validation_batch(self) -> Batch:
        """Return random pairs of held-out points. A small split is repeated with different partners."""
        n = count_validation_pairs(self.data.dim)
        x0 = self.source.get_points("validation", n)
        x1, cond = self.data.get_batch("validation", n)
        source_indices = torch.randperm(n) % len(x0)
        data_indices = torch.randperm(n) % len(x1)
        return self.pair_points(
            x0[source_indices], x1[data_indices], None if cond is None else cond[data_indices]
        )
