"""Measurements with sampling errors, by the grouped jackknife."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

GROUP_COUNT = 16
MIN_STANDARD_ERRORS = 2  # a smaller difference is undecided


@dataclass(frozen=True)
class Estimate:
    """The `value` of a statistic of some samples, and its `replicates`, which each omit one group of them.

    Two estimates from the same source points are paired, so their difference has the smaller error.
    """

    value: float
    replicates: list[float]

    @classmethod
    def from_statistic(cls, statistic: Callable[[Tensor], float], samples: Tensor) -> Self:
        groups = torch.arange(len(samples)) % GROUP_COUNT
        return cls(statistic(samples), [statistic(samples[groups != group]) for group in groups.unique()])

    @classmethod
    def from_mean(cls, samples: Tensor) -> Self:
        return cls.from_statistic(lambda values: float(values.mean()), samples)

    @property
    def standard_error(self) -> float:
        return float(np.std(self.replicates) * np.sqrt(len(self.replicates) - 1))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, np.subtract(self.replicates, other.replicates).tolist())

    def is_significantly_below(self, other: "Estimate") -> bool:
        difference = other - self
        return difference.value > MIN_STANDARD_ERRORS * difference.standard_error
