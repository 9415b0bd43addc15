"""The interface of the maps between the user's data and the standardized points that flows work on."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.data.distributions import DataKind, Distribution, Split


class Transform(Protocol):
    """What the layers above `data` may assume of a table's or an image set's transform."""

    kind: DataKind
    capabilities: frozenset[Capability]
    pair_dtype: torch.dtype  # of stored reflow pairs
    masked_dims: list[int]  # the coordinates whose activity the last values of `cond` flag
    state_dim: int  # how many values of `cond` stand for discrete states
    requires_condition: bool  # whether `cond` has the user's conditions, which a field may not ignore
    has_numbers: bool  # whether any coordinate is ever active, so that the flow has something to learn
    stores_noise_as_key: bool  # whether stored pairs hold a random key in place of normal noise

    @property
    def dim(self) -> int:
        """The length of a standardized point."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a point as a field may view it: (dim,), or (channels, height, width)."""

    @property
    def condition_dim(self) -> int:
        """The length of the condition vector `cond` of a point, or 0."""

    @property
    def numeric_condition_dim(self) -> int:
        """The number of values at the start of `cond` that are the user's numeric conditions."""

    @property
    def class_count(self) -> int:
        """The number of classes if `cond` is a class index, or 0."""

    @property
    def log_scale(self) -> float:
        """The term in nats that converts a standardized negative log-likelihood to the data's units."""

    def get_reading_context(self) -> dict[str, Any]:
        """Return the constructor arguments with which the data is read as it was for this transform."""

    def standardize_data(self, data: Distribution) -> Distribution: ...

    def standardize_source(self, source: Distribution) -> Distribution: ...

    def get_stored_source_rows(self, source: Distribution) -> dict[Split, Tensor] | None:
        """Return the rows of the standardized `source` that a run stores, so that it can sample."""

    def sample_classes(self, uniform: Tensor) -> Tensor | None:
        """Map `uniform` numbers to class indices with the training frequencies; None without classes."""

    def state_dict(self) -> dict[str, Any]: ...


def expand_mask(cond: Tensor, masked_dims: list[int], dim: int) -> Tensor:
    """Return 1 for each active coordinate and 0 for each other, with shape (rows, dim)."""
    mask = cond.new_ones(cond.shape[0], dim)
    if masked_dims:
        mask[:, masked_dims] = cond[:, -len(masked_dims) :]
    return mask


@dataclass(frozen=True)
class TrainingData:
    """The standardized `source` and `data`, and the `transform` that maps them to the user's units.

    `raw_source` is the source as it was read, or None if `source` comes from the run's checkpoint.
    """

    transform: Transform
    source: Distribution
    data: Distribution
    raw_source: Distribution | None = None
