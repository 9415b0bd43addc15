"""Vector distributions as seen through a `TableTransform`."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from flowrun.core.seeding import use_random_stream
from flowrun.data.distributions import Distribution, EmpiricalDistribution, Samples, Split

if TYPE_CHECKING:
    from flowrun.data.tables.transform import TableTransform

BLOCK_VALUES = 2**18  # encoded at a time
MIN_BLOCK_ROWS = 1024
# A smaller table is dequantized several times over, up to these sizes.
MAX_DEQUANTIZED_ROWS = 2**17
MAX_DEQUANTIZED_VALUES = 2**21


class StandardizedDistribution(Distribution):
    """The distribution of z, for an `original` distribution that is sampled without limit or is an energy."""

    def __init__(self, original: Distribution, transform: "TableTransform") -> None:
        self.original = original
        self.transform = transform
        self.dim = transform.dim
        self.log_z = original.log_z

    def sample(self, n: int) -> Tensor:
        return self.transform.encode(self.original.sample(n))

    def log_prob(self, x: Tensor) -> Tensor:
        return self.original.log_prob(self.transform.decode(x).to(x.dtype)) + self.transform.log_scale

    @property
    def has_samples(self) -> bool:
        return self.original.has_samples

    @property
    def has_density(self) -> bool:
        return self.original.has_density


class EncodedRows(EmpiricalDistribution):
    """The rows of a finite `original` data set, dequantized and encoded ahead of training, with contexts."""

    def __init__(self, original: Distribution, transform: "TableTransform") -> None:
        assert original.splits
        self.original = original
        self.transform = transform
        self.class_indices = original.class_indices
        self.contexts: dict[Split, Tensor] = {}
        super().__init__(self.encode_splits(original.splits))
        self.dim = transform.dim

    def encode_splits(self, original_splits: dict[Split, Tensor]) -> dict[Split, Tensor]:
        splits = {}
        has_grid = any(getattr(column, "step", 0) for column in self.transform.columns)
        with use_random_stream(0, "dequantisation"):
            for split, rows in original_splits.items():
                copy_count = min(MAX_DEQUANTIZED_ROWS // len(rows), MAX_DEQUANTIZED_VALUES // rows.numel())
                if split == "train" and has_grid and copy_count > 1:
                    rows = rows.repeat(copy_count, 1)
                splits[split], self.contexts[split] = self.encode_split(rows)
        return splits

    def encode_split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return z and the context of `rows`, computed in blocks to bound the memory."""
        z, context = (x.new_empty(len(rows), x.shape[1]) for x in self.encode_rows(rows[:0]))
        block_size = max(MIN_BLOCK_ROWS, BLOCK_VALUES // (rows.shape[1] + self.transform.condition_dim))
        for start in range(0, len(rows), block_size):
            block = slice(start, start + block_size)
            z[block], context[block] = self.encode_rows(rows[block])
        return z, context

    def encode_rows(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return z and the context of `rows`. An inactive coordinate is noise, as it is in a sample."""
        transform = self.transform
        parts = transform.split_parts(rows)
        context = transform.extract_context(parts.template)
        cond = transform.expand_context(context)
        z = transform.encode_numbers(transform.dequantize_numbers(parts.numbers), cond)
        if cond is not None and transform.masked_dims:
            z = z.where(transform.find_active_dims(cond), torch.randn_like(z))
        return z, context

    def count_rows(self, split: Split) -> int | None:
        return self.original.count_rows(split)

    def select_rows(self, split: Split, rows: Tensor | slice) -> Samples:
        cond = (
            self.transform.expand_context(self.contexts[split][rows])
            if self.transform.condition_dim
            else None
        )
        return self.splits[split][rows], cond

    def sample_batch(self, n: int) -> Samples:
        return self.select_rows("train", torch.randint(len(self.splits["train"]), (n,)))

    def get_batch(self, split: Split, n: int, start: int = 0) -> Samples:
        return self.select_rows(split, slice(start, min(start + n, self.count_rows(split) or 0)))


class LazilyEncodedRows(EncodedRows):
    """Encodes each batch when it is drawn, so that a large table is not in memory twice.

    Its `splits` are those of `original`.
    """

    def encode_splits(self, original_splits: dict[Split, Tensor]) -> dict[Split, Tensor]:
        return original_splits

    def select_rows(self, split: Split, rows: Tensor | slice) -> Samples:
        z, context = self.encode_rows(self.splits[split][rows])
        return z, self.transform.expand_context(context)

    def sample(self, n: int) -> Tensor:
        return self.sample_batch(n)[0]
