"""The interface that data sets, energies and sources share."""

import math
from typing import Literal

import torch
from torch import Tensor

from flowrun.core.files import hash_tensors

Split = Literal["train", "validation", "test"]
DataKind = Literal["vector", "image"]
Samples = tuple[Tensor, Tensor | None]  # points of shape (n, dim), and their conditions if they have any


class Distribution:
    """A source or a data distribution. Subclasses set `dim` and define `sample`, `log_prob` or both.

    Sampling uses torch's global CPU generator, which flowrun seeds at each training step.
    """

    dim: int = 2
    columns: list[str] | None = None
    kind: DataKind = "vector"
    standardise = True  # if false, the flow works in the data's own units
    has_shared_scale = False  # whether all columns have the same unit, as pixels and learned features do
    is_standard_normal = False
    limits_dimension = True  # whether the limit on the number of columns applies
    log_z: float | None = 0.0  # exp(log_prob) integrates to exp(log_z); None if that is unknown
    splits: dict[Split, Tensor] | None = None  # the rows of a finite data set that is held in memory
    class_indices: Tensor | None = None  # the class of each training row of a labeled domain

    def sample(self, n: int) -> Tensor:
        """Draw `n` training points, with shape (n, dim)."""
        raise NotImplementedError

    def log_prob(self, x: Tensor) -> Tensor:
        """Return the log-density of each row of `x` in nats, plus the constant `log_z`."""
        raise NotImplementedError

    @property
    def has_samples(self) -> bool:
        return type(self).sample is not Distribution.sample

    @property
    def has_density(self) -> bool:
        return type(self).log_prob is not Distribution.log_prob

    def count_rows(self, split: Split) -> int | None:
        """Return the number of rows in `split`, or None if the distribution can be sampled without limit."""
        return len(self.splits[split]) if self.splits else None

    def sample_batch(self, n: int) -> Samples:
        """Draw `n` training points with their conditions."""
        return self.sample(n), None

    def get_batch(self, split: Split, n: int, start: int = 0) -> Samples:
        """Return up to `n` rows of `split` from index `start`. An infinite distribution draws new ones."""
        return (self.splits[split][start : start + n], None) if self.splits else self.sample_batch(n)

    def get_points(self, split: Split, n: int) -> Tensor:
        """Return the points of `get_batch`, without their conditions."""
        return self.get_batch(split, n)[0]

    def cache_on_device(self, device: torch.device) -> None:
        """Keep the data on `device` for `sample_batch`, if that makes training faster."""

    def compute_hash(self) -> str | None:
        """Return a hash of the content of a finite data set, so that it is recognized wherever it is."""
        if not self.splits:
            return None
        names = "|".join(self.columns or [])
        return hash_tensors({f"{split} {names}": rows for split, rows in self.splits.items()})

    def describe(self) -> list[str]:
        """Return lines that tell the user how the data was read."""
        return []

    def list_warnings(self) -> list[str]:
        """Return one line for each part of the input that was not used."""
        return []


class Energy(Distribution):
    """The density proportional to exp(-energy), which cannot be sampled."""

    log_z: float | None = None

    def energy(self, x: Tensor) -> Tensor:
        """Return U(x) for each row of `x`, with shape (batch,) and differentiable in `x`."""
        raise NotImplementedError

    def log_prob(self, x: Tensor) -> Tensor:
        return -self.energy(x)


class Normal(Distribution):
    """The standard normal distribution. As a source, it has the dimension of the data."""

    is_standard_normal = True
    limits_dimension = False

    def __init__(self, dim: int = 2) -> None:
        self.dim = dim

    def sample(self, n: int) -> Tensor:
        return torch.randn(n, self.dim)

    def log_prob(self, x: Tensor) -> Tensor:
        return torch.rsub((x * x).sum(1), -0.5 * self.dim * math.log(2 * math.pi), alpha=0.5)


class EmpiricalDistribution(Distribution):
    """A finite set of rows, split for training, validation and test."""

    splits: dict[Split, Tensor]

    def __init__(self, splits: dict[Split, Tensor], columns: list[str] | None = None) -> None:
        self.splits = splits
        self.columns = columns
        self.dim = splits["train"].shape[1]

    def sample(self, n: int) -> Tensor:
        rows = self.splits["train"]
        return rows[torch.randint(len(rows), (n,))]


def shuffle_indices(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def split_rows(rows: Tensor, validation_count: int, test_count: int) -> dict[Split, Tensor]:
    """Split already shuffled `rows` into the validation, test and training rows, in that order."""
    names: tuple[Split, ...] = ("validation", "test", "train")
    sizes = [validation_count, test_count, len(rows) - validation_count - test_count]
    return dict(zip(names, rows.split(sizes), strict=True))
